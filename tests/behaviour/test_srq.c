/* Shared receive queues. */
#include "link.h"
#include "path.h"

static void send_some(struct side *side, const struct link *link, int count)
{
	meet(side);
	for (int i = 0; !side->is_a && i < count; i++)
		assert_int_equal(send_slice(link, 0, 8), IBV_WC_SUCCESS);
	meet(side);
}

PAIR_TEST(srq_limit_event_comes_once_below_the_limit)
{
	struct link link = link_up(side, (struct shape){ .srq = true });
	struct ibv_srq_attr attr = { .srq_limit = on_mlx5() ? 1024 : 65 };

	for (uint64_t i = 0; i < 8; i++)
		post_receive(&link, i, slice(&link, 0, 8));
	assert_int_equal(ibv_modify_srq(link.srq, &attr, IBV_SRQ_LIMIT), EINVAL);
	attr.srq_limit = 5;
	assert_int_equal(ibv_modify_srq(link.srq, &attr, IBV_SRQ_LIMIT), 0);
	send_some(side, &link, 3);
	assert_false(becomes_readable(link.context->async_fd, 10));
	send_some(side, &link, 3);
	if (side->is_a)
		assert_ptr_equal(expect_event(&link, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq,
				 link.srq);
	assert_false(becomes_readable(link.context->async_fd, 10));
	assert_int_equal(ibv_query_srq(link.srq, &attr), 0);
	assert_int_equal(attr.srq_limit, side->is_a ? 0 : 5);
}

PAIR_TEST(srq_outlives_a_queue_pair_in_error)
{
	struct link link = link_up(side, (struct shape){ .srq = true });
	struct ibv_recv_wr wr = { 0 }, *bad;

	assert_int_equal(ibv_post_recv(link.qp, &wr, &bad), on_mlx5() ? ENOMEM : EINVAL);
	assert_int_equal(ibv_destroy_srq(link.srq), EBUSY);
	post_receive(&link, 1, slice(&link, 0, 8));
	meet(side);
	assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
	assert_ptr_equal(expect_event(&link, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp, link.qp);
	expect_empty(link.recv_cq);
	link_reconnect(side, &link);
	assert_int_equal(send_slice(&link, 8, 8), IBV_WC_SUCCESS);
	expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
}

PAIR_TEST(srq_grows_under_traffic_and_loses_no_receive)
{
	needs_default_model("way to resize an SRQ");
	needs_infiniband("RNR retry");

	enum { MESSAGES = 4000 };
	struct link link = link_up(
		side, (struct shape){
			      .srq = true, .depth = 2, .cqe = MESSAGES, .bytes = MESSAGES * KIB });
	struct ibv_srq_attr attr = { .max_wr = 1 };

	for (uint32_t i = 0; !side->is_a && i < MESSAGES; i++) {
		fill(link.buffer, 600, i);
		assert_int_equal(send_slice(&link, 0, 600), IBV_WC_SUCCESS);
	}
	for (uint32_t i = 0; side->is_a && i < MESSAGES; i++) {
		attr.max_wr = i + 1;
		assert_int_equal(ibv_modify_srq(link.srq, &attr, IBV_SRQ_MAX_WR), 0);
		post_receive(&link, i, slice(&link, i * KIB, KIB));
	}
	for (uint32_t i = 0; side->is_a && i < MESSAGES; i++) {
		expect_completion(link.recv_cq, i, IBV_WC_SUCCESS);
		check_filled(link.buffer + i * KIB, 600, i);
	}
	meet(side);
	post_receive(&link, 0, slice(&link, 0, 8));
	post_receive(&link, 0, slice(&link, 0, 8));
	attr.max_wr = 1;
	assert_int_equal(ibv_modify_srq(link.srq, &attr, IBV_SRQ_MAX_WR), EINVAL);
}

/* B, and A through a second queue pair, race for the same receives. */
PAIR_TEST(srq_gives_each_receive_to_one_of_two_senders)
{
	enum { EACH = 5000, SLOT = 512 };
	struct link link = link_up(side, (struct shape){ .srq = true,
							 .depth = 2 * EACH,
							 .bytes = (2 * EACH + 1) * (size_t)SLOT });
	struct link second = link;
	static bool used[2 * EACH + 1];
	uint32_t next[2] = { 0, 0 };

	second.qp = link_new_qp(&link);
	link_to_init(&second);
	link_connect_to(&second, &second.own);
	for (size_t i = 1; side->is_a && i < COUNT(used); i++)
		post_receive(&link, i, slice(&link, i * SLOT, SLOT));
	meet(side);
	for (uint32_t i = 0; i < EACH; i++) {
		fill(link.buffer, SLOT, i);
		assert_int_equal(send_slice(side->is_a ? &second : &link, 0, i % 2 ? SLOT : 8),
				 IBV_WC_SUCCESS);
	}
	for (uint32_t i = 0; side->is_a && i < 2 * EACH; i++) {
		struct ibv_wc wc = next_completion(link.recv_cq);

		assert_int_equal(wc.status, IBV_WC_SUCCESS);
		assert_false(used[wc.wr_id]);
		used[wc.wr_id] = true;
		check_filled(link.buffer + wc.wr_id * SLOT, wc.byte_len,
			     next[wc.qp_num == link.qp->qp_num]++);
	}
}
