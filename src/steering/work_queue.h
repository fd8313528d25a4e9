/*
 * Receive work queues. Each is a queue pair that sends nothing, and counts as one. Needs the
 * adapter lock.
 */
#pragma once

#include "hca/qp.h"

struct work_queue {
	struct qp qp;
	uint8_t port_number; /* of the last rule that led to it */
};

struct work_queue_spec {
	struct pd *pd;
	struct cq *cq;
	uint32_t max_wr, max_sge;
	uint32_t flags; /* enum ibv_wq_flags */
};

/* qp_fini() ends it. */
int work_queue_init(struct work_queue *wq, struct context *context,
		    const struct work_queue_spec *spec);
int work_queue_modify(struct work_queue *wq, const struct ibv_wq_attr *attr);
int work_queue_query(struct work_queue *wq, struct ibv_wq_attr *attr);

/* Has its traffic counted at this port. */
void work_queue_serve_port(struct work_queue *wq, uint8_t port_number);
