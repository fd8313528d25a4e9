/* Bad keys, addresses, lengths and requests: the status, the event, and no stray write. */
#include "link.h"
#include "path.h"

#include <sys/mman.h>

/* A tries; B checks that it is in error, with the event, and that nothing was written. */
static void expect_refusal(struct side *side, struct link *link, enum ibv_wr_opcode opcode,
			   size_t length, struct target target, enum ibv_wc_status status)
{
	if (side->is_a) {
		/* A good request first, so that the bad one meets a warm route. */
		assert_int_equal(
			perform(link, IBV_WR_RDMA_READ, slice(link, 0, 8), link->peer.memory),
			IBV_WC_SUCCESS);
		memset(link->buffer, 0xaa, length);
		assert_int_equal(perform(link, opcode, slice(link, 0, length), target), status);
		check_all(link->buffer, length, 0xaa);
	} else {
		struct ibv_async_event event =
			expect_event(link, status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
									   : IBV_EVENT_QP_REQ_ERR);

		assert_ptr_equal(event.element.qp, link->qp);
		check_all(link->buffer, link->shape.bytes, 0);
	}
	assert_int_equal(state_of(link->qp), IBV_QPS_ERR);
	link_reconnect(side, link);
}

PAIR_TEST(error_for_a_bad_rkey_or_range)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct link link = link_up(side, (struct shape){ 0 });
	struct link other = link_create((struct shape){ 0 });
	struct ibv_mr *gone = register_memory(&link, link.buffer, PAGE, ALL_RIGHTS);
	struct target good =
		share_region(side, register_memory(&link, link.buffer + PAGE, PAGE, ALL_RIGHTS));
	struct target bad[] = {
		{ good.address, good.rkey ^ 1 },
		{ good.address, 0 },
		{ good.address, UINT32_MAX },
		{ good.address - 8, good.rkey },
		{ good.address + PAGE, good.rkey },
		{ UINT64_MAX - 7, good.rkey },
		share_region(side, gone),
		share_region(side, register_memory(&other, link.buffer, PAGE, ALL_RIGHTS)),
		share_region(side,
			     register_memory(&link, link.buffer, PAGE, IBV_ACCESS_LOCAL_WRITE)),
	};

	assert_int_equal(ibv_dereg_mr(gone), 0);
	meet(side);
	for (size_t i = 0; i < COUNT(bad) * COUNT(opcodes); i++)
		expect_refusal(side, &link, opcodes[i % COUNT(opcodes)], 8, bad[i / COUNT(opcodes)],
			       IBV_WC_REM_ACCESS_ERR);
	/* A stream has no length in advance, so it is refused only at the segment that strays. */
	expect_refusal(side, &link, IBV_WR_RDMA_WRITE, by_stream() ? 9 : PAGE + 1,
		       offset_by(good, by_stream() ? PAGE - 8 : 0), IBV_WC_REM_ACCESS_ERR);
	expect_refusal(side, &link, IBV_WR_ATOMIC_FETCH_AND_ADD, 8, offset_by(good, 4),
		       IBV_WC_REM_INV_REQ_ERR);

	struct ibv_qp_attr read_only = { .qp_access_flags = IBV_ACCESS_REMOTE_READ };

	assert_int_equal(ibv_modify_qp(link.qp, &read_only, IBV_QP_ACCESS_FLAGS), 0);
	meet(side);
	expect_refusal(side, &link, IBV_WR_RDMA_WRITE, 8, good, IBV_WC_REM_INV_REQ_ERR);
}

PAIR_TEST(error_for_a_bad_lkey_flushes_the_rest)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_mr *read_only = register_memory(&link, link.buffer, PAGE, 0);
	const struct {
		enum ibv_wr_opcode opcode;
		struct ibv_sge sge;
	} cases[] = {
		{ IBV_WR_RDMA_WRITE, { (uintptr_t)link.buffer, 8, link.mr->lkey + 1 } },
		{ IBV_WR_SEND, { 0, 8, link.mr->lkey } },
		{ IBV_WR_RDMA_WRITE, slice(&link, link.shape.bytes - 7, 8) },
		{ IBV_WR_RDMA_READ, { (uintptr_t)link.buffer, 8, read_only->lkey } },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct ibv_sge sge = cases[i].sge, fine = slice(&link, 0, 8);
		struct ibv_send_wr second =
			request(&link, IBV_WR_RDMA_WRITE, &fine, link.peer.memory);
		struct ibv_send_wr first = request(&link, cases[i].opcode, &sge, link.peer.memory);

		/* Unfenced, it would leave before a read's response shows that to be bad. */
		second.send_flags = IBV_SEND_FENCE;
		first.send_flags = 0;
		first.next = &second;
		second.wr_id = 2;
		post_receive(&link, 3, fine);
		if (side->is_a) {
			assert_int_equal(perform(&link, IBV_WR_RDMA_READ, fine, link.peer.memory),
					 IBV_WC_SUCCESS);
			memset(link.buffer, 0xaa, 8);
			post(&link, &first);
			expect_completion(link.send_cq, 0, IBV_WC_LOC_PROT_ERR);
			expect_completion(link.send_cq, 2, IBV_WC_WR_FLUSH_ERR);
			expect_completion(link.recv_cq, 3, IBV_WC_WR_FLUSH_ERR);
		}
		meet(side);
		if (side->is_a)
			assert_int_equal(state_of(link.qp), IBV_QPS_ERR);
		else
			expect_state_after_peers_error(link.qp);
		check_all(link.buffer, 8, side->is_a ? 0xaa : 0);
		link_reconnect(side, &link);
	}
}

enum receive_flaw { TOO_SHORT, BAD_KEY, DEREGISTERED, BAD_WRITE };

static void break_a_receive(struct side *side, bool srq, enum receive_flaw flaw, size_t size)
{
	static const enum ibv_wc_status at_sender[] = { IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_OP_ERR,
							IBV_WC_REM_OP_ERR, IBV_WC_REM_ACCESS_ERR };
	static const enum ibv_wc_status at_receiver[] = { IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR,
							  IBV_WC_LOC_PROT_ERR,
							  IBV_WC_LOC_ACCESS_ERR };
	struct link whole = link_up(side, (struct shape){ .srq = srq }), *link = &whole;
	struct ibv_mr *mr = register_memory(link, link->buffer, size, ALL_RIGHTS);
	struct ibv_sge sge = { (uintptr_t)link->buffer, (uint32_t)size - (flaw == TOO_SHORT),
			       mr->lkey ^ (flaw == BAD_KEY) };

	if (!side->is_a) {
		post_receive(link, 0, slice(link, 32 * KIB, size));
		post_receive(link, 1, sge);
	}
	meet(side);
	if (side->is_a)
		assert_int_equal(send_slice(link, 0, size), IBV_WC_SUCCESS);
	else
		expect_completion(link->recv_cq, 0, IBV_WC_SUCCESS);
	if (flaw == DEREGISTERED)
		assert_int_equal(ibv_dereg_mr(mr), 0);
	meet(side);
	if (side->is_a) {
		memset(link->buffer, 0xaa, size);
		assert_int_equal(
			perform(link, flaw == BAD_WRITE ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND,
				slice(link, 0, size), (struct target){ 0 }),
			at_sender[flaw]);
	} else {
		/* A write can fail before the packet with its immediate data has taken the receive.
		 */
		bool is_untaken = flaw == BAD_WRITE && (is_iwarp() || size > 1024);
		/* The packets before the one that overflows have been placed. */
		size_t from = flaw == TOO_SHORT && by_packets() ? size - 1 : 0;

		if (!is_untaken || !link->srq)
			expect_completion(link->recv_cq, 1,
					  is_untaken ? IBV_WC_WR_FLUSH_ERR : at_receiver[flaw]);
		else
			expect_event(link, IBV_EVENT_QP_ACCESS_ERR);
		check_all(link->buffer + from, size - from, 0);
	}
	assert_int_equal(state_of(link->qp), IBV_QPS_ERR);
	link_reconnect(side, link);
}

PAIR_TEST(error_in_a_receive_is_seen_on_both_sides)
{
	for (int srq = 0; srq < 2; srq++) {
		for (enum receive_flaw flaw = TOO_SHORT; flaw <= BAD_WRITE; flaw++)
			for (size_t size = 16; size <= 10000; size *= 625)
				break_a_receive(side, srq, flaw, size);
	}
}

PAIR_TEST(error_on_uc_is_silent)
{
	struct link link = link_up(side, (struct shape){ .type = IBV_QPT_UC });
	struct target bad = { link.peer.memory.address, link.peer.memory.rkey ^ 1 };

	memset(link.buffer + 8, 0xaa, 8);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 8, 8), bad),
			 IBV_WC_SUCCESS);
	meet(side);
	assert_int_equal(state_of(link.qp), IBV_QPS_RTS);
	check_all(link.buffer, 8, 0);
}

PAIR_TEST(error_when_rnr_retries_run_out)
{
	needs_infiniband("RNR retry");

	for (uint8_t retries = 0; retries <= 3; retries += 3) {
		struct link link =
			link_up(side, (struct shape){ .limits_rnr = true, .rnr_retry = retries });
		uint64_t start_ms = now_ms();

		if (side->is_a) {
			assert_int_equal(send_slice(&link, 0, 8), IBV_WC_RNR_RETRY_EXC_ERR);
			assert_true(now_ms() - start_ms >= 10ULL * retries);
		}
		meet(side);
		assert_int_equal(state_of(link.qp), side->is_a ? IBV_QPS_ERR : IBV_QPS_RTS);
	}
}

PAIR_TEST(error_for_want_of_a_receive_ends_only_an_iwarp_responder)
{
	struct link link = link_up(side, (struct shape){ .limits_rnr = true });

	if (side->is_a)
		assert_int_equal(send_slice(&link, 0, 8),
				 is_iwarp() ? IBV_WC_REM_OP_ERR : IBV_WC_RNR_RETRY_EXC_ERR);
	else if (is_iwarp())
		expect_event(&link, IBV_EVENT_QP_FATAL);
	meet(side);
	if (!side->is_a)
		expect_state_after_peers_error(link.qp);
}

PAIR_TEST(error_when_nobody_answers)
{
	enum { WRONG_QPN, WRONG_PSN, WRONG_GID, IN_ERROR, IN_INIT, WAYS };

	for (int way = 0; way < WAYS; way++) {
		struct link link = link_create((struct shape){ .impatient = true });
		struct endpoint peer;

		exchange(side, &link.own, &peer, sizeof(peer));
		peer.qpn += side->is_a && way == WRONG_QPN ? 500 : 0;
		peer.psn -= !side->is_a && way == WRONG_PSN;
		peer.gid.raw[13] ^= side->is_a && way == WRONG_GID ? 0x55 : 0;
		if (side->is_a || way != IN_INIT)
			link_connect_to(&link, &peer);
		if (!side->is_a && way == IN_ERROR)
			assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
		meet(side);

		uint64_t start_ms = now_ms();

		if (side->is_a) {
			memset(link.buffer, 0xaa, 8);
			assert_int_equal(
				perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 8), peer.memory),
				IBV_WC_RETRY_EXC_ERR);
			assert_true(now_ms() - start_ms >= 50); /* three tries of 16.8 ms */
		}
		meet(side);
		check_all(link.buffer, 8, side->is_a ? 0xaa : 0);
	}
}

PAIR_TEST(error_for_memory_that_was_unmapped_is_no_crash)
{
	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t *memory = new_pages(PAGE);
	struct target target = share_region(side, register_memory(&link, memory, 100, ALL_RIGHTS));

	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100), target),
			 IBV_WC_SUCCESS);
	meet(side);
	munmap(memory, PAGE);
	meet(side);
	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100), target),
				 IBV_WC_REM_ACCESS_ERR);
}

static void expect_post_refused(const struct link *link, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad = NULL;

	assert_int_equal(ibv_post_send(link->qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
	expect_empty(link->send_cq);
}

SOLO_TEST(error_at_once_for_a_malformed_request)
{
	needs_default_model("check of a request as it is posted");
	struct link link = link_create((struct shape){ 0 });
	struct ibv_sge sges[5] = { slice(&link, 0, 257) };
	struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE, sges, link.own.memory);
	struct ibv_recv_wr receive = { .sg_list = sges, .num_sge = -1 }, *bad;

	expect_post_refused(&link, wr); /* in INIT */
	link_connect_to(&link, &link.own);
	assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, sges[0], link.own.memory),
			 IBV_WC_SUCCESS);

	wr.send_flags |= IBV_SEND_INLINE;
	expect_post_refused(&link, wr);
	wr.send_flags = 0;
	for (wr.num_sge = -1; wr.num_sge <= 5; wr.num_sge += 6)
		expect_post_refused(&link, wr);
	expect_post_refused(&link, request(&link, IBV_WR_TSO, sges, link.own.memory));
	expect_post_refused(&link, request(&link, (enum ibv_wr_opcode)200, sges, link.own.memory));
	expect_post_refused(&link, request(&link, IBV_WR_BIND_MW, NULL, link.own.memory));
	if (is_iwarp()) {
		expect_post_refused(&link,
				    request(&link, IBV_WR_SEND_WITH_IMM, sges, link.own.memory));
		expect_post_refused(&link,
				    request(&link, IBV_WR_ATOMIC_WRITE, sges, link.own.memory));
		wr.opcode = IBV_WR_RDMA_READ;
		wr.num_sge = 2;
		expect_post_refused(&link, wr);
	}
	assert_int_equal(ibv_post_recv(link.qp, &receive, &bad), EINVAL);
	assert_int_equal(
		perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 0, 4), link.own.memory),
		IBV_WC_LOC_LEN_ERR);
}

SOLO_TEST(error_at_once_for_a_malformed_datagram)
{
	needs_default_model("check of a request as it is posted");
	struct link ud = link_create((struct shape){ .type = IBV_QPT_UD });

	link_connect_to(&ud, &ud.own);
	expect_post_refused(&ud, request(&ud, IBV_WR_RDMA_WRITE, NULL, ud.own.memory));
	ud.ah = NULL;
	expect_post_refused(&ud, request(&ud, IBV_WR_SEND, NULL, ud.own.memory));
}

static int registration_error(struct ibv_pd *pd, void *address, size_t length, unsigned access)
{
	return ibv_reg_mr(pd, address, length, access) ? 0 : errno;
}

SOLO_TEST(error_for_a_bad_registration)
{
	struct ibv_pd *pd = ibv_alloc_pd(open_device(0));
	uint8_t *memory = new_pages(5 * PAGE);

	munmap(memory + PAGE, PAGE);
	mprotect(memory + 3 * PAGE, PAGE, PROT_READ);
	mprotect(memory + 4 * PAGE, PAGE, PROT_NONE);
	assert_int_equal(registration_error(pd, memory, 3 * PAGE, ALL_RIGHTS), EFAULT);
	assert_int_equal(registration_error(pd, NULL, PAGE, 0), EFAULT);
	assert_int_equal(registration_error(pd, memory + 3 * PAGE, 1, IBV_ACCESS_LOCAL_WRITE),
			 EFAULT);
	assert_int_equal(registration_error(pd, memory + 3 * PAGE, 1, IBV_ACCESS_REMOTE_READ), 0);
	assert_int_equal(registration_error(pd, memory + 4 * PAGE, 1, 0), EFAULT);
	assert_int_equal(registration_error(pd, memory, SIZE_MAX, 0), EINVAL);
	assert_int_equal(registration_error(pd, memory, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);
	assert_int_equal(registration_error(pd, memory, 1, 1U << 15), EINVAL);
	assert_int_equal(registration_error(pd, memory, 1, IBV_ACCESS_RELAXED_ORDERING), 0);
}
