/* The dynamically connected transport. */
#include "direct.h"

#define KEY 0x1122334455667788

/* The link's own queue pair is replaced by a target. */
struct dc {
	struct link link;
	struct ibv_qp_ex *initiator;
};

static struct ibv_qp *create(const struct link *link, struct mlx5dv_qp_init_attr dv)
{
	bool is_target = dv.dc_init_attr.dc_type == MLX5DV_DCTYPE_DCT;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = link->send_cq,
		link->recv_cq,
		is_target ? link->srq : NULL,
		{ is_target ? 0 : 64, 0, !is_target },
		IBV_QPT_DRIVER,
		.comp_mask =
			IBV_QP_INIT_ATTR_PD | (is_target ? 0 : IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
		link->pd,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
				  IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
	};
	struct ibv_qp_attr state = { IBV_QPS_INIT,
				     .path_mtu = IBV_MTU_1024,
				     .qp_access_flags = REMOTE_RIGHTS,
				     .ah_attr = address_of(link->own.gid),
				     .max_rd_atomic = 1,
				     .min_rnr_timer = 1,
				     .port_num = 1,
				     .timeout = 19,
				     .retry_cnt = 7,
				     .rnr_retry = 7 };
	const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					       (is_target ? IBV_QP_ACCESS_FLAGS : 0),
			      IBV_QP_PATH_MTU | IBV_QP_AV | (is_target ? IBV_QP_MIN_RNR_TIMER : 0),
			      IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				      IBV_QP_MAX_QP_RD_ATOMIC };
	struct ibv_qp *qp = mlx5dv_create_qp(link->context, &attr, &dv);

	assert_non_null(qp);
	for (; state.qp_state <= (is_target ? IBV_QPS_RTR : IBV_QPS_RTS); state.qp_state++)
		assert_int_equal(ibv_modify_qp(qp, &state, IBV_QP_STATE | masks[state.qp_state]),
				 0);
	return qp;
}

static struct ibv_qp_ex *new_initiator(const struct link *link, uint8_t log_streams)
{
	return ibv_qp_to_qp_ex(create(
		link, (struct mlx5dv_qp_init_attr){
			      MLX5DV_QP_INIT_ATTR_MASK_DC |
				      (log_streams ? MLX5DV_QP_INIT_ATTR_MASK_DCI_STREAMS : 0),
			      .dc_init_attr = { MLX5DV_DCTYPE_DCI,
						.dci_streams = { log_streams, log_streams } } }));
}

static struct dc dc_up(struct side *side)
{
	struct dc dc = { link_create((struct shape){ .srq = true, .bytes = MIB }) };
	struct link *link = &dc.link;

	link->qp = create(link,
			  (struct mlx5dv_qp_init_attr){
				  MLX5DV_QP_INIT_ATTR_MASK_DC,
				  .dc_init_attr = { MLX5DV_DCTYPE_DCT, .dct_access_key = KEY } });
	link->own.qpn = link->qp->qp_num;
	dc.initiator = new_initiator(link, 0);
	exchange(side, &link->own, &link->peer, sizeof(link->peer));

	struct ibv_ah_attr address = address_of(link->peer.gid);

	assert_non_null(link->ah = ibv_create_ah(link->pd, &address));
	return dc;
}

struct destination {
	const struct endpoint *endpoint;
	size_t offset;
	uint64_t key;
	uint16_t stream;
};

static void post_to(const struct dc *dc, enum ibv_wr_opcode opcode, struct ibv_sge sge,
		    struct destination to)
{
	struct target target = offset_by(to.endpoint->memory, to.offset);
	struct ibv_qp_ex *qp = dc->initiator;

	ibv_wr_start(qp);
	qp->wr_id = opcode;
	qp->wr_flags = IBV_SEND_SIGNALED;
	if (opcode == IBV_WR_SEND)
		ibv_wr_send(qp);
	else if (opcode == IBV_WR_RDMA_WRITE)
		ibv_wr_rdma_write(qp, target.rkey, target.address);
	else if (opcode == IBV_WR_RDMA_READ)
		ibv_wr_rdma_read(qp, target.rkey, target.address);
	else
		ibv_wr_atomic_fetch_add(qp, target.rkey, target.address, 1);
	mlx5dv_wr_set_dc_addr_stream(mlx5dv_qp_ex_from_ibv_qp_ex(qp), dc->link.ah, to.endpoint->qpn,
				     to.key, to.stream);
	ibv_wr_set_sge_list(qp, 1, &sge);
	assert_int_equal(ibv_wr_complete(qp), 0);
}

/* Both sides send to both targets at once, so each target has two initiators. */
PAIR_TEST(dc_takes_each_request_to_its_own_target_once)
{
	enum { ROUNDS = 100, SLOT = 100000 };
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
						      IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND };
	struct dc dc = dc_up(side);
	const struct link *link = &dc.link;
	uint32_t numbers[2] = { dc.initiator->qp_base.qp_num }, received[2] = { 0 };

	numbers[1] = (uint32_t)exchange_number(side, numbers[0]);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		size_t length = round * round * 9 + 1, there = (4 + side->is_a) * (size_t)SLOT;
		const struct ibv_sge sges[] = { slice(link, 0, length), slice(link, SLOT, length),
						slice(link, 2UL * SLOT, 8),
						slice(link, 0, length) };

		fill(link->buffer, length, round);
		for (size_t i = 0; i < 2 * COUNT(opcodes); i++)
			post_to(&dc, opcodes[i / 2], sges[i / 2],
				(struct destination){ i % 2 ? &link->own : &link->peer,
						      i / 2 == 2 ? 3UL * SLOT : there, KEY });
		for (size_t i = 0; i < 2; i++)
			post_receive(link, i, slice(link, (6 + i) * SLOT, SLOT));
		for (size_t i = 0; i < 2 * COUNT(opcodes); i++)
			expect_completion(link->send_cq, opcodes[i / 2], IBV_WC_SUCCESS);
		check_filled(link->buffer + SLOT, length, round);
		for (size_t i = 0; i < 2; i++) {
			struct ibv_wc wc = next_completion(link->recv_cq);

			assert_true(!wc.status && wc.byte_len == length &&
				    wc.qp_num == link->own.qpn &&
				    wc.src_qp == numbers[wc.src_qp != numbers[0]]);
			assert_int_equal(received[wc.src_qp != numbers[0]]++, round);
			check_filled(link->buffer + (6 + wc.wr_id) * SLOT, length, round);
		}
		meet(side);
	}
	assert_int_equal(*(uint64_t *)(link->buffer + 3UL * SLOT), 2 * ROUNDS);
}

static void write_with(const struct dc *dc, struct destination to, enum ibv_wc_status status)
{
	post_to(dc, IBV_WR_RDMA_WRITE, slice(&dc->link, 0, 5000), to);
	expect_completion(dc->link.send_cq, IBV_WR_RDMA_WRITE, status);
}

PAIR_TEST(dc_target_outlives_the_errors_of_its_initiators)
{
	struct dc dc = dc_up(side);
	const struct link *link = &dc.link;
	const struct destination bad[] = { { &link->peer, 8000, KEY + 1 },
					   { &link->peer, MIB - 8, KEY } };

	fill(link->buffer, 5000, 1);
	for (size_t i = 0; i < COUNT(bad); i++) {
		write_with(&dc, bad[i], IBV_WC_REM_ACCESS_ERR);
		assert_int_equal(state_of(&dc.initiator->qp_base), IBV_QPS_ERR);
		assert_int_equal(ibv_destroy_qp(&dc.initiator->qp_base), 0);
		dc.initiator = new_initiator(link, i ? 2 : 0);
	}
	/* With streams, only the stream fails. */
	write_with(&dc, bad[0], IBV_WC_REM_ACCESS_ERR);
	write_with(&dc, (struct destination){ &link->peer, 8000, KEY }, IBV_WC_WR_FLUSH_ERR);
	write_with(&dc, (struct destination){ &link->peer, 16000, KEY, 1 }, IBV_WC_SUCCESS);
	meet(side);
	check_all(link->buffer + 8000, 5000, 0);
	check_filled(link->buffer + 16000, 5000, 1);
}
