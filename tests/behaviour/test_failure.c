/* Peers that are stopped or killed at any instant, and memory that is taken back from them. */
#include "link.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define ROUNDS 25

enum revocation { DEREGISTER, INVALIDATE, RESET_QP };

static void wait_for_a_write(const uint8_t *memory)
{
	while (!atomic_load((const _Atomic uint8_t *)memory))
		usleep(50);
}

static uint32_t bind_over(const struct link *link, struct ibv_mw *mw, size_t bytes)
{
	struct ibv_send_wr wr = request(link, IBV_WR_BIND_MW, NULL, link->peer.memory);

	wr.bind_mw.mw = mw;
	wr.bind_mw.rkey = mw->rkey = ibv_inc_rkey(mw->rkey);
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ link->mr, (uintptr_t)link->buffer, bytes,
							  IBV_ACCESS_REMOTE_WRITE };
	post(link, &wr);
	expect_completion(link->send_cq, 0, IBV_WC_SUCCESS);
	return mw->rkey;
}

static void take_back(const struct link *link, enum revocation how, struct ibv_mr *mr,
		      uint32_t rkey)
{
	struct ibv_send_wr wr = request(link, IBV_WR_LOCAL_INV, NULL, link->peer.memory);

	wr.invalidate_rkey = rkey;
	if (how == DEREGISTER) {
		assert_int_equal(ibv_dereg_mr(mr), 0);
	} else if (how == RESET_QP) {
		assert_int_equal(move_to(link->qp, IBV_QPS_RESET), 0);
	} else {
		post(link, &wr);
		expect_completion(link->send_cq, 0, IBV_WC_SUCCESS);
	}
}

/*
 * B writes without a pause, so it is nearly always between a key check and the end of a copy. The
 * pages stay mapped throughout, by the link's own region.
 */
static void revoke_under_writes(struct side *side, enum revocation how, bool stopped)
{
	struct link link = link_up(side, (struct shape){ .bytes = 4 * MIB, .impatient = true });
	struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_2);
	uint64_t random = how, delays = 1;

	for (int round = 0; round < ROUNDS; round++) {
		size_t bytes = round % 2 ? 4 * MIB : (size_t)8 << next_random(&random) % 14;
		struct ibv_mr *mr = register_memory(&link, link.buffer, bytes, ALL_RIGHTS);
		uint32_t rkey =
			how == INVALIDATE && side->is_a ? bind_over(&link, mw, bytes) : mr->rkey;

		memset(link.buffer, side->is_a ? 0 : 0xaa, bytes);

		struct target target = { link.peer.memory.address,
					 (uint32_t)exchange_number(side, rkey) };
		enum ibv_wc_status status = IBV_WC_SUCCESS;

		while (!side->is_a && !status)
			status = perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, bytes), target);
		if (side->is_a) {
			wait_for_a_write(link.buffer);
			usleep(next_random(&delays) % 500);
			if (stopped)
				stop_b(side);
			take_back(&link, how, mr, rkey);
			memset(link.buffer, 0, bytes);
			continue_b(side);
		} else {
			assert_int_equal(status, how == RESET_QP ? status_without_peer()
								 : IBV_WC_REM_ACCESS_ERR);
		}
		link_reconnect(side, &link);
		check_all(link.buffer, bytes, side->is_a ? 0 : 0xaa);
	}
}

PAIR_TEST(failure_free_deregistration_ends_a_running_peers_writes)
{
	revoke_under_writes(side, DEREGISTER, false);
}

PAIR_TEST(failure_stopped_peer_cannot_write_after_deregistration)
{
	revoke_under_writes(side, DEREGISTER, true);
}

PAIR_TEST(failure_stopped_peer_cannot_write_after_invalidation)
{
	revoke_under_writes(side, INVALIDATE, true);
}

PAIR_TEST(failure_stopped_peer_cannot_write_after_a_reset)
{
	revoke_under_writes(side, RESET_QP, true);
}

/* Holds B as it enters a copy by system call: past its checks, and before the kernel's work. */
static void trap_b_entering_a_copy(const struct side *side)
{
	struct __ptrace_syscall_info call = { 0 };
	int status;

	if (ptrace(PTRACE_SEIZE, side->b, 0L, (long)PTRACE_O_TRACESYSGOOD))
		skip_because("this host forbids ptrace");
	assert_int_equal(ptrace(PTRACE_INTERRUPT, side->b, 0L, 0L), 0);
	for (;;) {
		assert_int_equal(waitpid(side->b, &status, 0), side->b);
		assert_true(ptrace(PTRACE_GET_SYSCALL_INFO, side->b, sizeof(call), &call) > 0);
		if (call.op == PTRACE_SYSCALL_INFO_ENTRY &&
		    (call.entry.nr == SYS_pwritev || call.entry.nr == SYS_process_vm_writev))
			return;
		assert_int_equal(ptrace(PTRACE_SYSCALL, side->b, 0L, 0L), 0);
	}
}

PAIR_TEST(failure_stopped_peer_cannot_finish_a_system_call_that_it_had_prepared)
{
	needs_shared_memory();

	struct link link = link_up(side, (struct shape){ 0 });
	uint8_t on_stack[16 * KIB];

	for (size_t bytes = 8; bytes <= sizeof(on_stack); bytes *= 2 * KIB) {
		struct ibv_mr *mr = register_memory(&link, on_stack, bytes, ALL_RIGHTS);

		memset(on_stack, 0, bytes);
		memset(link.buffer, 0xaa, bytes);

		struct target target = share_region(side, mr);

		while (!side->is_a &&
		       !perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, bytes), target))
			continue;
		if (side->is_a) {
			wait_for_a_write(on_stack);
			trap_b_entering_a_copy(side);
			assert_int_equal(ibv_dereg_mr(mr), 0);
			memset(on_stack, 0, bytes);
			assert_int_equal(ptrace(PTRACE_DETACH, side->b, 0L, 0L), 0);
		}
		link_reconnect(side, &link);
		check_all(on_stack, bytes, 0);
	}
}

/* Each deregistration cancels the visit of B's that it finds, which must then go on unharmed. */
PAIR_TEST(failure_stopped_peer_goes_on_where_it_was)
{
	needs_infiniband("RNR retry");

	enum { SLOT = 300000 };
	struct link link =
		link_up(side, (struct shape){ .bytes = 2 * MIB, .srq = true, .depth = 4 });
	uint64_t random = 3;

	for (uint32_t i = 0; !side->is_a && i < 8 * ROUNDS; i++) {
		fill(link.buffer, i % 2 ? SLOT : 200, i);
		assert_int_equal(send_slice(&link, 0, i % 2 ? SLOT : 200), IBV_WC_SUCCESS);
	}
	for (uint32_t i = 0; side->is_a && i < 8 * ROUNDS; i++) {
		post_receive(&link, i, slice(&link, 0, SLOT));
		usleep(next_random(&random) % 100);
		stop_b(side);
		assert_int_equal(ibv_dereg_mr(register_memory(&link, link.buffer, 8, 0)), 0);
		continue_b(side);
		check_filled(link.buffer,
			     expect_completion(link.recv_cq, i, IBV_WC_SUCCESS).byte_len, i);
	}
}

enum { DEEP = 9000 };

/* A sends until a send waits for room at B, which is stopped, and then gives that send up. */
static uint32_t give_up_a_waiting_send(struct side *side, struct link *link)
{
	uint32_t sent = 0;
	struct ibv_wc wc;

	for (uint32_t i = 0; !side->is_a && i < DEEP; i++)
		post_receive(link, i, slice(link, 0, 8));
	meet(side);
	if (side->is_a) {
		struct ibv_sge sge = slice(link, 0, 8);
		struct ibv_send_wr wr = request(link, IBV_WR_SEND, &sge, link->peer.memory);
		uint32_t psn = link->own.psn;

		stop_b(side);
		for (post(link, &wr); ibv_poll_cq(link->send_cq, 1, &wc); sent++)
			post(link, &wr);
		assert_true(sent < DEEP);
		usleep(10000); /* for it to ask for room */
		assert_int_equal(move_to(link->qp, IBV_QPS_RESET), 0);
		continue_b(side);
		link_to_init(link);
		link->own.psn = (psn + sent) & 0xffffff;
		link_connect_to(link, &link->peer);
	}
	sent += (uint32_t)exchange_number(side, sent);
	for (uint32_t i = 0; !side->is_a && i < sent; i++)
		expect_completion(link->recv_cq, i, IBV_WC_SUCCESS);
	return sent;
}

PAIR_TEST(failure_of_a_waiting_send_loses_no_shared_receive)
{
	needs_default_model("send that waits for its receiver to poll");
	needs_shared_memory();
	needs_infiniband("connection by ibv_modify_qp");

	struct link link = link_up(side, (struct shape){ .depth = DEEP, .srq = true });
	uint32_t sent = give_up_a_waiting_send(side, &link);

	if (side->is_a)
		assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
	else
		expect_completion(link.recv_cq, sent, IBV_WC_SUCCESS);
	meet(side);
}

PAIR_TEST(failure_of_a_waiting_send_overruns_no_cq_later)
{
	needs_default_model("send that waits for its receiver to poll");
	needs_shared_memory();
	needs_infiniband("connection by ibv_modify_qp");

	struct link link = link_up(side, (struct shape){ .depth = DEEP });
	int capacity = link.recv_cq->cqe;

	give_up_a_waiting_send(side, &link);
	if (!side->is_a) {
		link_renew_qp(&link);
		assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
		for (int i = 0; i < capacity; i++)
			post_receive(&link, (uint64_t)i, slice(&link, 0, 8));
		assert_int_equal(ibv_resize_cq(link.recv_cq, capacity), 0);
		for (int i = 0; i < capacity; i++)
			expect_completion(link.recv_cq, (uint64_t)i, IBV_WC_WR_FLUSH_ERR);
		expect_empty(link.recv_cq);
	}
	meet(side);
}

PAIR_TEST(failure_stopped_peer_holds_up_no_atomic_and_loses_none)
{
	struct link link = link_up(side, (struct shape){ 0 }),
		    loop = link_create((struct shape){ 0 });
	struct target own = { link.own.memory.address,
			      register_memory(&loop, link.buffer, 8, ALL_RIGHTS)->rkey };
	uint64_t adds = 0;

	link_connect_to(&loop, &loop.own);
	for (; !side->is_a && (adds % 256 || !other_side_waits(side)); adds++)
		assert_int_equal(perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 8, 8),
					 link.peer.memory),
				 IBV_WC_SUCCESS);
	for (; side->is_a && adds < 4ULL * ROUNDS; adds++) {
		usleep(200);
		stop_b(side);
		assert_int_equal(
			perform(&loop, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&loop, 0, 8), own),
			IBV_WC_SUCCESS);
		continue_b(side);
	}
	adds += exchange_number(side, adds);
	if (side->is_a)
		assert_int_equal(*(uint64_t *)link.buffer, adds);
}

PAIR_TEST(failure_stopped_target_is_still_served)
{
	needs_shared_memory();

	struct link link = link_up(side, (struct shape){ .bytes = MIB });

	for (uint64_t i = 0; i < 64; i++)
		post_receive(&link, i, slice(&link, (i + 1) * 8 * KIB, 8 * KIB));
	meet(side);
	if (side->is_a) {
		stop_b(side);
		fill(link.buffer, 8 * KIB, 1);
		for (size_t i = 0; i < 64; i++)
			assert_int_equal(send_slice(&link, 0, i * 128), IBV_WC_SUCCESS);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 100),
					 offset_by(link.peer.memory, 8)),
				 IBV_WC_SUCCESS);
		assert_int_equal(perform(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, slice(&link, 0, 8),
					 link.peer.memory),
				 IBV_WC_SUCCESS);
		link_destroy(&link);
		continue_b(side);
	}
	meet(side);
	for (size_t i = 0; !side->is_a && i < 64; i++) {
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		check_filled(link.buffer + (i + 1) * 8 * KIB, i * 128, 1);
	}
	if (!side->is_a) {
		assert_int_equal(*(uint64_t *)link.buffer, 1);
		check_filled(link.buffer + 8, 100, 1);
	}
}

PAIR_TEST(failure_stopped_datagram_receiver_blocks_no_sender)
{
	struct link link = link_up(side, (struct shape){ .type = IBV_QPT_UD });

	post_receive(&link, 1, slice(&link, 8 * KIB, 8 * KIB));
	meet(side);
	if (side->is_a) {
		stop_b(side);
		for (int i = 0; i < 1000; i++)
			assert_int_equal(send_slice(&link, 0, 4096), IBV_WC_SUCCESS);
		continue_b(side);
	} else {
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	}
}

PAIR_TEST(failure_killed_peer_gives_a_retry_error_and_keeps_what_it_sent)
{
	struct link link = link_up(side, (struct shape){ .impatient = true });
	struct link waiting = link_up(side, (struct shape){ .impatient = true });
	struct ibv_send_wr wr = request(&waiting, IBV_WR_SEND, NULL, waiting.peer.memory);

	post_receive(&link, 1, slice(&link, 100, 100));
	pace(side);
	fill(link.buffer, 30, 1);
	assert_int_equal(send_slice(&link, 0, 30), IBV_WC_SUCCESS);
	assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 200, 8), link.peer.memory),
			 IBV_WC_SUCCESS);
	if (!is_iwarp())
		post(&waiting, &wr);
	meet(side);
	if (!side->is_a)
		pause();
	kill_b(side);
	assert_int_equal(perform(&link, IBV_WR_RDMA_READ, slice(&link, 200, 8), link.peer.memory),
			 status_without_peer());
	if (!is_iwarp())
		expect_completion(waiting.send_cq, 0, IBV_WC_RETRY_EXC_ERR);
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
	check_filled(link.buffer + 100, 30, 1);
	link_destroy(&link);
	link_destroy(&waiting);
}

/* B is most likely in mid-copy. The receive that it had claimed is flushed, and not lost. */
PAIR_TEST(failure_killed_sender_loses_no_shared_receive)
{
	enum { RECEIVES = 60 };
	struct link link = link_up(side, (struct shape){ .bytes = 32 * MIB, .srq = true });
	struct ibv_wc wc;
	int completed = 0;

	for (uint64_t i = 0; i < RECEIVES; i++)
		post_receive(&link, i, slice(&link, 0, 32 * MIB));
	if (!side->is_a)
		memset(link.buffer, 0xaa, 32 * MIB);
	meet(side);
	while (!side->is_a)
		send_slice(&link, 0, 32 * MIB);
	wait_for_a_write(link.buffer);
	kill_b(side);
	assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
	expect_event(&link, IBV_EVENT_QP_LAST_WQE_REACHED);
	while (ibv_poll_cq(link.recv_cq, 1, &wc))
		assert_int_equal(wc.wr_id, completed++);

	assert_int_equal(move_to(link.qp, IBV_QPS_RESET), 0);
	link_to_init(&link);
	link_connect_to(&link, &link.own);
	while (completed < RECEIVES) {
		assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
		expect_completion(link.recv_cq, (uint64_t)completed++, IBV_WC_SUCCESS);
	}
}

PAIR_TEST(failure_killed_target_never_gives_wrong_data)
{
	struct link link = link_up(side, (struct shape){ .bytes = 8 * MIB, .impatient = true });
	enum ibv_wc_status status;

	memset(link.buffer, 0x5a, 8 * MIB);
	meet(side);
	if (!side->is_a)
		pause();
	for (int i = 0; !(status = perform(&link, IBV_WR_RDMA_READ, slice(&link, 0, 8 * MIB),
					   link.peer.memory));
	     i++) {
		check_all(link.buffer, 8 * MIB, 0x5a);
		if (i == 2)
			kill(side->b, SIGKILL);
	}
	assert_int_equal(status, status_without_peer());
	kill_b(side);
}
