/* Receive work queues. Each is a hidden queue pair that sends nothing, and counts as one. */
#pragma once

#include "hca/qp.h"

struct work_queue {
	struct ibv_wq ibv;
	struct qp *qp;
	uint8_t port_number; /* of the last rule that led to it */
};

static inline struct work_queue *to_wq(struct ibv_wq *wq)
{
	return container_of(wq, struct work_queue, ibv);
}

/* These need the adapter lock. work_queue_destroy() leaves the handle for work_queue_free(). */
int work_queue_create(struct context *context, struct ibv_wq_init_attr *attr,
		      struct work_queue **result);
int work_queue_modify(struct work_queue *wq, const struct ibv_wq_attr *attr);
int work_queue_query(struct work_queue *wq, struct ibv_wq_attr *attr);
int work_queue_destroy(struct work_queue *wq);

/* Has its traffic counted at this port. */
void work_queue_serve_port(struct work_queue *wq, uint8_t port_number);

/* Waits until its events are acknowledged if `wait` is set, and frees the handle. */
void work_queue_free(struct work_queue *wq, bool wait);
