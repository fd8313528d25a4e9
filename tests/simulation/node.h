/* Queue pairs of one adapter of the test front end, for the engines to work on. */
#pragma once

#include "front.h"

#define NODE_DEPTH 32
#define NODE_RECEIVES 512
#define GUARD_BYTES 4096
#define GUARD_VALUE 0x5a

/* A queue pair in INIT. Its region has unregistered guard bytes on both sides. */
struct node {
	struct qp *qp;
	struct cq *send_cq, *recv_cq;
	struct mr *mr;
	uint8_t *memory;
	size_t bytes;
};

/* Aborts if anything fails. `run` is the transport's, and may be NULL. */
void node_init(struct node *node, enum ibv_qp_type type, size_t bytes, void (*run)(struct qp *qp));

void node_set_wake(void (*wake)(struct qp *qp));

/* Aborts if a guard byte has changed. */
void node_fini(struct node *node);

/* Takes a RoCE queue pair to RTS. It has the rest of its attributes from `attr`. */
void node_connect(struct node *node, struct ibv_qp_attr attr);

struct ibv_sge node_slice(const struct node *node, size_t offset, size_t length);
void node_post_receive(struct node *node, uint64_t wr_id, struct ibv_sge sge);

uint32_t random_below(uint64_t *state, uint32_t bound);
