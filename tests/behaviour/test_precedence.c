/* A request with several things wrong meets the checks in the order that an adapter has. */
#include "link.h"

static struct ibv_sge with_bad_lkey(struct ibv_sge sge)
{
	sge.lkey ^= 1;
	return sge;
}

PAIR_TEST(precedence_of_rights_over_a_missing_receive)
{
	needs_infiniband("RNR retries");

	struct link link = link_up(side, (struct shape){ .limits_rnr = true });
	struct ibv_qp_attr read_only = { .qp_access_flags = IBV_ACCESS_REMOTE_READ };

	assert_int_equal(ibv_modify_qp(link.qp, &read_only, IBV_QP_ACCESS_FLAGS), 0);
	meet(side);
	if (side->is_a)
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE_WITH_IMM, slice(&link, 0, 8),
					 link.peer.memory),
				 IBV_WC_REM_INV_REQ_ERR);
	else
		expect_event(&link, IBV_EVENT_QP_REQ_ERR);
	meet(side);
}

/* The first of several packets has the key, and does not yet ask for a receive. */
PAIR_TEST(precedence_of_a_long_writes_key_over_a_missing_receive)
{
	needs_infiniband("RNR retries");

	struct link link = link_up(side, (struct shape){ .limits_rnr = true });
	struct target bad = { link.peer.memory.address, link.peer.memory.rkey ^ 1 };

	if (side->is_a)
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE_WITH_IMM, slice(&link, 0, 1024), bad),
			IBV_WC_RNR_RETRY_EXC_ERR);
	link_reconnect(side, &link);
	if (side->is_a)
		assert_int_equal(
			perform(&link, IBV_WR_RDMA_WRITE_WITH_IMM, slice(&link, 0, 1025), bad),
			IBV_WC_REM_ACCESS_ERR);
	else
		expect_event(&link, IBV_EVENT_QP_ACCESS_ERR);
	meet(side);
}

PAIR_TEST(precedence_of_the_responder_over_a_buffer_for_its_reply)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD };
	struct link link = link_up(side, (struct shape){ 0 });

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct target bad = { link.peer.memory.address, link.peer.memory.rkey ^ 1 };

		if (side->is_a)
			assert_int_equal(
				perform(&link, opcodes[i], with_bad_lkey(slice(&link, 0, 8)), bad),
				IBV_WC_REM_ACCESS_ERR);
		else
			expect_event(&link, IBV_EVENT_QP_ACCESS_ERR);
		link_reconnect(side, &link);
	}

	struct ibv_sge sge = with_bad_lkey(slice(&link, 0, 8));
	struct ibv_send_wr add =
		request(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, link.peer.memory);

	add.wr.atomic.compare_add = 5;
	if (side->is_a) {
		post(&link, &add);
		assert_int_equal(next_completion(link.send_cq).status, IBV_WC_LOC_PROT_ERR);
	}
	meet(side);
	assert_int_equal(*(uint64_t *)link.buffer, side->is_a ? 0 : 5);
}

PAIR_TEST(precedence_of_the_opcode_on_a_queue_pair_that_is_in_use)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND_WITH_IMM, &sge, link.peer.memory), *bad;

	post_receive(&link, 1, slice(&link, 8, 8));
	post_receive(&link, 2, slice(&link, 8, 8));
	meet(side);
	assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
	assert_int_equal(ibv_post_send(link.qp, &wr, &bad), is_iwarp() ? EINVAL : 0);
	meet(side);
}
