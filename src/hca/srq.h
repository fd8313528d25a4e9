/* Shared receive queues. */
#pragma once

#include "hca/pd.h"
#include "hca/rq.h"

struct tracker;

struct srq {
	struct ibv_srq ibv;
	struct object object;
	struct rq rq;
	struct cq *cq;	   /* of one for XRC or for tags */
	struct tags *tags; /* or NULL */
	struct qp *srq_qp; /* of one for XRC */
	struct object *xrcd;
	struct tracker *tracker; /* for --check, or NULL */
	uint32_t key;
	bool armed; /* under the adapter lock; stays set until the limit event has been raised */
};

static inline struct srq *to_srq(struct ibv_srq *srq)
{
	return container_of(srq, struct srq, ibv);
}

/* These need the adapter lock. srq_destroy() leaves the handle for srq_free(), which does not. */
int srq_create(struct context *context, struct ibv_srq_init_attr_ex *attr, struct srq **result);
int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask);
int srq_query(struct srq *srq, struct ibv_srq_attr *attr);
int srq_destroy(struct srq *srq);
void srq_serve_doorbells(void);

/* Waits until the queue's events are acknowledged if `wait` is set, and frees the handle. */
void srq_free(struct srq *srq, bool wait);

int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* In the child of a fork. */
void srq_forget(void);
