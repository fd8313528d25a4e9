/* Memory windows. A binds them, and B uses them. */
#include "link.h"

static enum ibv_wc_status bind_window(const struct link *link, struct ibv_mw *mw,
				      struct ibv_mw_bind_info info)
{
	struct ibv_send_wr wr = request(link, IBV_WR_BIND_MW, NULL, link->peer.memory);

	if (mw->type == IBV_MW_TYPE_1) {
		assert_int_equal(ibv_bind_mw(link->qp, mw,
					     &(struct ibv_mw_bind){ 0, IBV_SEND_SIGNALED, info }),
				 0);
	} else {
		wr.bind_mw.mw = mw;
		wr.bind_mw.rkey = mw->rkey = ibv_inc_rkey(mw->rkey);
		wr.bind_mw.bind_info = info;
		post(link, &wr);
	}
	return next_completion(link->send_cq).status;
}

static struct ibv_mw_bind_info window_at(const struct link *link, size_t offset, unsigned access)
{
	return (struct ibv_mw_bind_info){ link->mr, (uintptr_t)link->buffer + offset, 100, access };
}

/* B writes 100 bytes through A's key. After a refusal the two connect anew. */
static void write_through(struct side *side, struct link *link, uint32_t rkey, uint64_t address,
			  enum ibv_wc_status status)
{
	struct target target = { address, (uint32_t)exchange_number(side, rkey) };

	if (side->is_a)
		memset(link->buffer, 0, link->shape.bytes);
	meet(side);
	if (!side->is_a) {
		fill(link->buffer, 100, 1);
		assert_int_equal(perform(link, IBV_WR_RDMA_WRITE, slice(link, 0, 100), target),
				 status);
	}
	meet(side);
	if (side->is_a && status)
		check_all(link->buffer, link->shape.bytes, 0);
	else if (side->is_a)
		check_filled(link->buffer + 1000, 100, 1);
	if (status)
		link_reconnect(side, link);
}

PAIR_TEST(window_of_type_1_grants_its_range_until_it_is_rebound)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_1);
	uint64_t address = link.peer.memory.address + 1000;

	write_through(side, &link, mw->rkey, address, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(bind_window(&link, mw, window_at(&link, 1000, IBV_ACCESS_REMOTE_WRITE)),
			 IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(link.mr), EBUSY);
	write_through(side, &link, mw->rkey, address, IBV_WC_SUCCESS);
	write_through(side, &link, mw->rkey, address + 1, IBV_WC_REM_ACCESS_ERR);

	uint32_t old = mw->rkey;

	assert_int_equal(bind_window(&link, mw, window_at(&link, 1000, IBV_ACCESS_REMOTE_READ)),
			 IBV_WC_SUCCESS);
	write_through(side, &link, old, address, IBV_WC_REM_ACCESS_ERR);
	write_through(side, &link, mw->rkey, address, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(bind_window(&link, mw, (struct ibv_mw_bind_info){ 0 }), IBV_WC_SUCCESS);
	assert_int_equal(ibv_dereg_mr(link.mr), 0);
}

PAIR_TEST(window_of_type_2_ends_by_local_or_remote_invalidation)
{
	struct link link = link_up(side, (struct shape){ 0 });
	struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_2);
	struct ibv_mw_bind_info zero_based =
		window_at(&link, 1000, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED);

	for (int remotely = 0; remotely < 2; remotely++) {
		struct ibv_send_wr wr =
			request(&link, remotely ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV, NULL,
				link.peer.memory);

		assert_int_equal(bind_window(&link, mw, zero_based), IBV_WC_SUCCESS);
		write_through(side, &link, mw->rkey, 0, IBV_WC_SUCCESS);
		post_receive(&link, 1, slice(&link, 0, 0));
		pace(side);
		wr.invalidate_rkey =
			remotely ? (uint32_t)exchange_number(side, mw->rkey) : mw->rkey;
		post(&link, &wr);
		expect_completion(link.send_cq, 0, IBV_WC_SUCCESS);
		if (remotely) {
			struct ibv_wc wc = expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS);

			assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
			assert_int_equal(wc.invalidated_rkey, mw->rkey);
		}
		write_through(side, &link, mw->rkey, 0, IBV_WC_REM_ACCESS_ERR);
	}
	assert_int_equal(ibv_dereg_mr(link.mr), 0);
}

PAIR_TEST(window_of_type_2_is_invalidated_by_a_send_on_uc)
{
	struct link link = link_up(side, (struct shape){ .type = IBV_QPT_UC });
	struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_2);
	struct ibv_send_wr wr = request(&link, IBV_WR_SEND_WITH_INV, NULL, link.peer.memory);

	assert_int_equal(bind_window(&link, mw, window_at(&link, 1000, IBV_ACCESS_REMOTE_WRITE)),
			 IBV_WC_SUCCESS);
	post_receive(&link, 1, slice(&link, 0, 0));
	wr.invalidate_rkey = (uint32_t)exchange_number(side, mw->rkey);
	post(&link, &wr);
	assert_int_equal(expect_completion(link.recv_cq, 1, IBV_WC_SUCCESS).invalidated_rkey,
			 mw->rkey);
	assert_int_equal(ibv_dereg_mr(link.mr), 0);
}

PAIR_TEST(window_of_type_2_serves_only_its_queue_pair)
{
	struct link link = link_up(side, (struct shape){ 0 }), other = link;
	struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_2);

	other.qp = link_new_qp(&link);
	link_to_init(&other);
	link_connect_to(&other, &other.own);
	assert_int_equal(bind_window(&other, mw, window_at(&link, 1000, IBV_ACCESS_REMOTE_WRITE)),
			 IBV_WC_SUCCESS);
	write_through(side, &link, mw->rkey, link.peer.memory.address + 1000,
		      IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(perform(&other, IBV_WR_RDMA_WRITE,
				 (struct ibv_sge){ (uintptr_t)link.buffer + 1000, 8, mw->rkey },
				 link.own.memory),
			 IBV_WC_LOC_PROT_ERR);
}

SOLO_TEST(window_bind_and_invalidate_errors)
{
	enum { NO_BIND_RIGHT, READ_ONLY, OUTSIDE, BOUND_ALREADY, INVALIDATE_REGION, WAYS };

	for (int way = 0; way < WAYS; way++) {
		struct link link = link_create((struct shape){ 0 });
		struct ibv_mw *mw = ibv_alloc_mw(link.pd, IBV_MW_TYPE_2);
		struct ibv_mw_bind_info info = window_at(
			&link, way == OUTSIDE ? link.shape.bytes - 99 : 0, IBV_ACCESS_REMOTE_WRITE);
		struct ibv_send_wr invalidate =
			request(&link, IBV_WR_LOCAL_INV, NULL, link.own.memory);

		link_connect_to(&link, &link.own);
		if (way <= READ_ONLY)
			info.mr = register_memory(&link, link.buffer, PAGE,
						  way == READ_ONLY ? IBV_ACCESS_MW_BIND
								   : IBV_ACCESS_LOCAL_WRITE);
		if (way == BOUND_ALREADY)
			assert_int_equal(bind_window(&link, mw, info), IBV_WC_SUCCESS);
		invalidate.invalidate_rkey = link.mr->rkey;
		if (way == INVALIDATE_REGION)
			post(&link, &invalidate);
		assert_int_equal(way == INVALIDATE_REGION ? next_completion(link.send_cq).status
							  : bind_window(&link, mw, info),
				 IBV_WC_MW_BIND_ERR);
		assert_int_equal(state_of(link.qp), IBV_QPS_ERR);
	}
}
