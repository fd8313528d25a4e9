/* WQEs that libmlx5 would never write. */
#include "direct.h"

static struct mlx5_wqe_ctrl_seg *begin_remote(struct direct *direct, const struct link *link,
					      uint8_t opcode, uint8_t segments)
{
	struct mlx5_wqe_ctrl_seg *control = direct_begin(direct, opcode, segments);

	*(struct mlx5_wqe_raddr_seg *)(control + 1) =
		(struct mlx5_wqe_raddr_seg){ htobe64(link->peer.memory.address + 512),
					     htobe32(link->peer.memory.rkey) };
	return control;
}

SOLO_TEST(wqes_go_round_their_ring)
{
	struct link link = link_create((struct shape){ 0 });
	struct direct direct = direct_open(&link);

	link_connect_to(&link, &link.own);

	for (uint32_t i = 0; i < 2 * direct.qp.sq.wqe_cnt + 1; i++)
		direct_send_to_self(&direct, &link);
}

SOLO_TEST(wqes_with_a_bad_field_get_its_syndrome_and_its_name)
{
	enum { OPERATION = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR };
	/* Each flips bits in one byte of a good write. */
	static const struct {
		uint8_t at, bits, syndrome;
		const char *words;
	} cases[] = {
		{ 2, 0x05, OPERATION, "ctrl.wqe_index is 5" },
		{ 3, 0x70, OPERATION, "ctrl.opcode is 0x78" },
		{ 3, 0x06, OPERATION, "ctrl.opcode is TSO, which type RC does not have" },
		{ 4, 0x80, OPERATION, "ctrl.qpn is 0x80" },
		{ 7, 0x03, OPERATION, "ctrl.ds is 0" },
		{ 7, 0x02, OPERATION, "ctrl.ds is 1, and the remote address segment" },
		{ 7, 0x08, OPERATION, "ctrl.ds is 11, which takes 3 basic blocks" },
		{ 27, 0x01, MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, "rkey" },
		{ 32, 0x80, OPERATION, "the inline data with its byte_count" },
		{ 39, 0x01, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, "lkey" },
	};

	for (size_t i = 0; i < COUNT(cases); i++) {
		struct link link = link_create((struct shape){ 0 }),
			    other = link_create((struct shape){ 0 });

		link_connect_both(&link, &other);

		struct direct direct = direct_open(&link);
		struct mlx5_wqe_ctrl_seg *control =
			begin_remote(&direct, &link, MLX5_OPCODE_RDMA_WRITE, 3);

		fill(link.buffer, 100, 1);
		mlx5dv_set_data_seg((void *)(control + 2), 100, link.mr->lkey,
				    (uintptr_t)link.buffer);
		((uint8_t *)control)[cases[i].at] ^= cases[i].bits;
		listen_to_explanations();

		uint8_t syndrome = direct_finish(&direct, 1);

		expect_explanation(cases[i].words);
		assert_int_equal(syndrome, cases[i].syndrome);
		assert_int_equal(state_of(link.qp), IBV_QPS_ERR);
		check_all(other.buffer + 512, 100, 0);
		direct_begin(&direct, MLX5_OPCODE_NOP, 1);
		assert_int_equal(direct_finish(&direct, 1), MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
	}
}

/* Returns the old value. Operands are as the manual orders them. */
static uint64_t masked(struct direct *direct, const struct link *link, uint8_t opcode, size_t size,
		       const uint64_t *operands)
{
	size_t count = opcode == MLX5_OPCODE_ATOMIC_MASKED_CS ? 4 : 2,
	       segments = (count * size + 15) / 16;
	struct mlx5_wqe_ctrl_seg *control =
		begin_remote(direct, link, opcode, (uint8_t)(3 + segments));

	*(uint8_t *)control = size == 4 ? 8 : 9;
	for (size_t i = 0; i < count; i++)
		memcpy((char *)(control + 2) + i * size,
		       &(uint64_t){ htobe64(operands[i] << (64 - 8 * size)) }, size);
	mlx5dv_set_data_seg((void *)(control + 2 + segments), (uint32_t)size, link->mr->lkey,
			    (uintptr_t)link->buffer);
	assert_int_equal(direct_finish(direct, (uint32_t)segments), 0);
	return size == 4 ? be32toh(*(uint32_t *)link->buffer) : *(uint64_t *)link->buffer;
}

PAIR_TEST(wqes_do_masked_atomics_of_both_sizes)
{
	enum { ADD = MLX5_OPCODE_ATOMIC_MASKED_FA, SWAP = MLX5_OPCODE_ATOMIC_MASKED_CS };
	struct link link = link_up(side, (struct shape){ 0 });
	struct direct direct = direct_open(&link);

	/* With no bit to compare it is a swap. A boundary keeps a carry from the next field. */
	assert_int_equal(masked(&direct, &link, SWAP, 8,
				(uint64_t[]){ 0x11111111ffff00ff, 7, UINT64_MAX, 0 }),
			 0);
	assert_int_equal(masked(&direct, &link, ADD, 8, (uint64_t[]){ 0x10001, 0x80 }),
			 0x11111111ffff00ff);
	assert_int_equal(masked(&direct, &link, ADD, 4, (uint64_t[]){ UINT32_MAX, 0 }), 0);
	assert_int_equal(masked(&direct, &link, SWAP, 4, (uint64_t[]){ 0, 0x0e, 0xff00, 0x0f }),
			 UINT32_MAX);
	assert_int_equal(masked(&direct, &link, SWAP, 4, (uint64_t[]){ 0, 0x0f, 0xff00, 0x0f }),
			 UINT32_MAX);
	meet(side);
	assert_int_equal(*(uint64_t *)(link.buffer + 512), 0x11111112ffff00ff);
}
