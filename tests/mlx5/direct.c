#include "direct.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>

struct direct direct_open(const struct link *link)
{
	struct direct direct = { .qpn = link->qp->qp_num };

	assert_int_equal(mlx5dv_init_obj(&(struct mlx5dv_obj){ { link->qp, &direct.qp },
							       { link->send_cq, &direct.cq } },
					 MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ),
			 0);
	return direct;
}

static struct mlx5_wqe_ctrl_seg *next_block(const struct direct *direct)
{
	return (void *)((char *)direct->qp.sq.buf +
			(size_t)(direct->posted % direct->qp.sq.wqe_cnt) * MLX5_SEND_WQE_BB);
}

struct mlx5_wqe_ctrl_seg *direct_begin(struct direct *direct, uint8_t opcode, uint8_t segments)
{
	struct mlx5_wqe_ctrl_seg *control = memset(next_block(direct), 0, MLX5_SEND_WQE_BB);

	mlx5dv_set_ctrl_seg(control, (uint16_t)direct->posted, opcode, 0, direct->qpn,
			    MLX5_WQE_CTRL_CQ_UPDATE, segments, 0, 0);
	return control;
}

uint8_t direct_finish(struct direct *direct, uint32_t blocks)
{
	struct mlx5_err_cqe *cqe =
		(struct mlx5_err_cqe *)direct->cq.buf + direct->polled % direct->cq.cqe_cnt;
	bool owner = direct->polled++ & direct->cq.cqe_cnt;
	uint32_t first = direct->posted;
	uint8_t last;

	direct->posted += blocks;
	__atomic_store_n(&direct->qp.dbrec[MLX5_SND_DBR], htobe32(direct->posted & 0xffff),
			 __ATOMIC_RELEASE);
	atomic_thread_fence(memory_order_release);
	*(volatile uint64_t *)direct->qp.bf.reg = htobe64(direct->qpn << 8);
	for (uint64_t start_ms = now_ms();
	     (last = __atomic_load_n(&cqe->op_own, __ATOMIC_ACQUIRE)) >> 4 == MLX5_CQE_INVALID ||
	     (last & 1) != owner;
	     sched_yield())
		assert_true(now_ms() - start_ms < PATIENCE_MS);
	assert_int_equal(be16toh(cqe->wqe_counter), first & 0xffff);

	uint8_t syndrome = last >> 4 == MLX5_CQE_REQ ? 0 : cqe->syndrome;

	__atomic_store_n(direct->cq.dbrec, htobe32(direct->polled), __ATOMIC_RELEASE);
	return syndrome;
}

void direct_send_to_self(struct direct *direct, const struct link *link)
{
	struct mlx5_wqe_ctrl_seg *control = direct_begin(direct, MLX5_OPCODE_SEND, 2);

	fill(link->buffer, 8, direct->posted);
	post_receive(link, 1, slice(link, 8, 8));
	mlx5dv_set_data_seg((void *)(control + 1), 8, link->mr->lkey, (uintptr_t)link->buffer);
	assert_int_equal(direct_finish(direct, 1), 0);
	expect_completion(link->recv_cq, 1, IBV_WC_SUCCESS);
	check_filled(link->buffer + 8, 8, direct->posted - 1);
}

static int kept, original;

void listen_to_explanations(void)
{
	kept = memfd_create("explanations", 0);
	original = dup(STDERR_FILENO);
	assert_int_equal(dup2(kept, STDERR_FILENO), STDERR_FILENO);
}

void expect_explanation(const char *words)
{
	char text[4096] = "";

	dup2(original, STDERR_FILENO);
	if (pread(kept, text, sizeof(text) - 1, 0) < 0 || !strstr(text, words))
		fail_msg("'%s' lacks '%s'", text, words);
	close(kept);
	close(original);
}
