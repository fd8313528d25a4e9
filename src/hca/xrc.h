/*
 * XRC (IBTA annex 14). Each SRQ has an XRC SRQ's queue pair: a hidden queue pair whose number is
 * the SRQ's, and which any sender of the domain may use. A receive queue pair is a hidden target in
 * the process that made it, and programs have only handles on it. If that process ends, one with a
 * handle takes the target over. Callers hold the adapter lock.
 */
#pragma once

#include "hca/qp.h"
#include "hca/srq.h"

struct xrcd {
	struct ibv_xrcd ibv;
	struct object object;
	uint32_t id; /* the same in every process that has opened it */
};

static inline struct xrcd *to_xrcd(struct ibv_xrcd *xrcd)
{
	return container_of(xrcd, struct xrcd, ibv);
}

int xrcd_open(struct context *context, const struct ibv_xrcd_init_attr *attr, struct xrcd **result);
int xrcd_close(struct xrcd *xrcd);

int xrc_create_srq_qp(struct srq *srq, struct xrcd *xrcd);
void xrc_destroy_srq_qp(struct srq *srq);

/* Each gives a handle. Of the other functions for queue pairs, it takes only qp_free(). */
int xrc_target_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
		      const struct transport *transport, struct qp **result);
int xrc_target_open(struct context *context, const struct ibv_qp_open_attr *attr,
		    const struct transport *transport, struct qp **result);

/* These two let go of the adapter lock while they wait for another process. */
int xrc_target_modify(struct qp *handle, const struct ibv_qp_attr *attr, int mask);
int xrc_target_query(struct qp *handle, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);

/* The target goes with its last handle. */
int xrc_target_close(struct qp *handle);

/* Passes an event to every handle. Needs only the target's lock. */
void xrc_target_raise(struct qp *target, enum ibv_event_type type);

void xrc_target_serve_doorbells(void);

/* After a member has left. */
void xrc_target_sweep(void);

/* In the child of a fork. */
void xrc_target_forget(void);
