/* WQEs that a test writes itself, as UCX does, and what --explain says meanwhile. */
#pragma once

#include "../behaviour/link.h"
#include "../behaviour/path.h"

#include <infiniband/mlx5dv.h>

struct direct {
	struct mlx5dv_qp qp;
	struct mlx5dv_cq cq;
	uint32_t qpn, posted, polled;
};

/* Takes over a link's send queue and its CQ, which are still unused. */
struct direct direct_open(const struct link *link);

/* The next basic block, with a control segment for a signalled WQE of that many segments. */
struct mlx5_wqe_ctrl_seg *direct_begin(struct direct *direct, uint8_t opcode, uint8_t segments);

/* Posts so many basic blocks, and waits for a CQE. Returns its syndrome, or 0. */
uint8_t direct_finish(struct direct *direct, uint32_t blocks);

/* Sends 8 bytes to a link that is connected to itself, and checks them. */
void direct_send_to_self(struct direct *direct, const struct link *link);

/* Keeps this process's standard error, until the second checks that it has these words. */
void listen_to_explanations(void);
void expect_explanation(const char *words);
