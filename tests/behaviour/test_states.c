/* The queue-pair state machine. */
#include "link.h"

#define RTR_MASK                                                                        \
	(IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | \
	 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)

static struct ibv_qp_attr good_rtr(const struct link *link)
{
	return (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR,
				     .path_mtu = IBV_MTU_4096,
				     .dest_qp_num = link->own.qpn,
				     .ah_attr = address_of(link->own.gid) };
}

SOLO_TEST(state_change_needs_exactly_its_attributes)
{
	needs_infiniband("connection by ibv_modify_qp");

	struct link link = link_create((struct shape){ 0 });
	struct ibv_qp_attr attr = good_rtr(&link);

	assert_int_equal(move_to(link.qp, IBV_QPS_RTS), EINVAL);
	assert_int_equal(move_to(link.qp, IBV_QPS_SQD), EINVAL);
	assert_int_equal(move_to(link.qp, (enum ibv_qp_state)99), EINVAL);
	for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_RATE_LIMIT; bit <<= 1)
		if (!(bit & (IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_ALT_PATH)))
			assert_int_equal(ibv_modify_qp(link.qp, &attr, RTR_MASK ^ bit), EINVAL);
	assert_int_equal(ibv_modify_qp(link.qp, &attr, RTR_MASK | IBV_QP_ALT_PATH),
			 on_subnet() ? EINVAL : EOPNOTSUPP);
	assert_int_equal(state_of(link.qp), IBV_QPS_INIT);
	assert_int_equal(ibv_modify_qp(link.qp, &attr, RTR_MASK), 0);
	assert_int_equal(state_of(link.qp), IBV_QPS_RTR);
}

SOLO_TEST(state_change_with_a_bad_value_changes_nothing)
{
	needs_infiniband("connection by ibv_modify_qp");

	struct link link = link_create((struct shape){ 0 });
	struct ibv_qp_attr bad[9], now;
	struct ibv_qp_init_attr init;

	for (size_t i = 0; i < COUNT(bad); i++)
		bad[i] = good_rtr(&link);
	bad[0].path_mtu = 0;
	bad[1].path_mtu = 6;
	bad[2].ah_attr.is_global = 0;
	bad[2].ah_attr.sl = on_subnet() ? 16 : 0;
	bad[3].ah_attr.grh.sgid_index = 200;
	bad[4].ah_attr.port_num = 9;
	bad[5].min_rnr_timer = 32;
	bad[6].max_dest_rd_atomic = 255;
	bad[7].dest_qp_num = 1 << 24;
	bad[8].pkey_index = on_subnet() ? 64 : 1;
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_equal(ibv_modify_qp(link.qp, &bad[i], RTR_MASK | IBV_QP_PKEY_INDEX),
				 EINVAL);
	assert_int_equal(ibv_query_qp(link.qp, &now, RTR_MASK, &init), 0);
	assert_int_equal(now.qp_state, IBV_QPS_INIT);
	assert_int_equal(now.dest_qp_num, 0);
}

PAIR_TEST(state_query_shows_psns_advance_by_packets)
{
	needs_infiniband("PSNs");

	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(
		perform(&link, IBV_WR_RDMA_WRITE, slice(&link, 0, 20 * KIB + 1), link.peer.memory),
		IBV_WC_SUCCESS);
	meet(side);
	assert_int_equal(ibv_query_qp(link.qp, &attr, IBV_QP_SQ_PSN | IBV_QP_RQ_PSN, &init), 0);
	assert_int_equal(attr.sq_psn, (link.own.psn + 21) & 0xffffff);
	assert_int_equal(attr.rq_psn, (link.peer.psn + 21) & 0xffffff);
	assert_int_equal(attr.dest_qp_num, link.peer.qpn);
	assert_int_equal(attr.path_mtu, IBV_MTU_1024);
	assert_ptr_equal(init.recv_cq, link.recv_cq);
}

PAIR_TEST(state_error_flushes_in_order_after_what_had_arrived)
{
	needs_infiniband("RNR retry");

	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);

	if (!side->is_a) {
		assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
		meet(side);
		return;
	}
	for (uint64_t i = 0; i < 3; i++) {
		post_receive(&link, i, sge);
		wr.wr_id = i;
		post(&link, &wr);
	}
	meet(side);
	assert_int_equal(move_to(link.qp, IBV_QPS_ERR), 0);
	post_receive(&link, 3, sge);
	wr.wr_id = 3;
	post(&link, &wr);
	for (uint64_t i = 0; i < 4; i++) {
		expect_completion(link.recv_cq, i, i ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
		expect_completion(link.send_cq, i, IBV_WC_WR_FLUSH_ERR);
	}
}

PAIR_TEST(state_reset_forgets_requests_and_completions)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);

	post_receive(&link, 1, sge);
	post_receive(&link, 2, sge);
	meet(side);
	post(&link, &wr);
	link_reconnect(side, &link);
	expect_empty(link.send_cq);
	expect_empty(link.recv_cq);
	post_receive(&link, 3, sge);
	pace(side);
	assert_int_equal(send_slice(&link, 0, 8), IBV_WC_SUCCESS);
	expect_completion(link.recv_cq, 3, IBV_WC_SUCCESS);
}

PAIR_TEST(state_sqd_finishes_what_has_begun_and_holds_the_rest)
{
	needs_infiniband("SQD state");

	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND, &sge, link.peer.memory);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_qp_init_attr init;

	if (!side->is_a) {
		meet(side);
		post_receive(&link, 0, sge);
		post_receive(&link, 1, sge);
		expect_completion(link.recv_cq, 0, IBV_WC_SUCCESS);
		expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);
		return;
	}
	post(&link, &wr);
	assert_int_equal(ibv_modify_qp(link.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
			 0);
	assert_int_equal(ibv_query_qp(link.qp, &attr, IBV_QP_STATE, &init), 0);
	assert_true(attr.sq_draining);
	wr.wr_id = 1;
	post(&link, &wr);
	meet(side);
	expect_event(&link, IBV_EVENT_SQ_DRAINED);
	expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
	expect_empty(link.send_cq);
	attr.retry_cnt = 3;
	assert_int_equal(ibv_modify_qp(link.qp, &attr, IBV_QP_RETRY_CNT), 0);
	assert_int_equal(move_to(link.qp, IBV_QPS_RTS), 0);
	expect_completion(link.send_cq, 1, IBV_WC_SUCCESS);
}

PAIR_TEST(state_rtr_reports_the_first_message_which_may_have_come_early)
{
	struct link link = link_create((struct shape){ .stay_in_rtr = !side->is_a });
	struct ibv_sge sge = slice(&link, 0, 8);
	struct endpoint peer;

	exchange(side, &link.own, &peer, sizeof(peer));
	if (side->is_a) {
		struct ibv_send_wr wr = request(&link, IBV_WR_RDMA_WRITE, &sge, peer.memory);

		link_connect_to(&link, &peer);
		fill(link.buffer, 8, 1);
		post(&link, &wr);
	}
	meet(side);
	if (side->is_a) {
		meet(side);
		expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
		assert_int_equal(perform(&link, IBV_WR_RDMA_WRITE, sge, peer.memory),
				 IBV_WC_SUCCESS);
	} else {
		link_connect_to(&link, &peer);
		expect_event(&link, IBV_EVENT_COMM_EST);
		meet(side);
	}
	meet(side);
	check_filled(link.buffer, 8, 1);
	state_of(link.qp);
	assert_false(becomes_readable(link.context->async_fd, 0));
}
