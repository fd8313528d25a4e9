/* Shared receive queues. */
#pragma once

#include "hca/rq.h"

struct tracker;

struct srq {
	struct object object;
	struct pd *pd;
	struct rq rq;
	struct cq *cq;	   /* of one for XRC or for tags */
	struct tags *tags; /* or NULL */
	struct qp *srq_qp; /* of one for XRC */
	struct object *xrcd;
	struct tracker *tracker; /* for --check, or NULL */
	uint32_t key, number;
	bool armed; /* under the adapter lock; stays set until the limit event has been raised */
};

/* These need the adapter lock. */
int srq_check_size(struct session *session, uint32_t max_wr, uint32_t max_sge);
int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask);
int srq_query(struct srq *srq, struct ibv_srq_attr *attr);
void srq_serve_doorbells(struct hca *hca);

/* Returns 0, or a negative errno and the request in `*bad`. */
int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
