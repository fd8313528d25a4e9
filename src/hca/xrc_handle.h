/*
 * The handles that any process of their domain may have on XRC receive queue pairs. If the process
 * that has the target ends, one with a handle takes it over. Callers hold the adapter lock.
 */
#pragma once

#include "hca/xrc.h"

/* Of the functions for queue pairs, `qp` takes only those that post, which refuse. */
struct xrc_handle {
	struct qp qp;
	struct list node;
	struct xrcd *xrcd;
	struct peer *owner;
	struct xrc_share *share;
	const struct transport *transport; /* for the target */
	enum ibv_qp_state state;	   /* as it was last seen */
	uint32_t callers, index, place, events_seen;
};

/* The first makes a new target. `xrcd` may be NULL, which is refused. */
int xrc_handle_init(struct xrc_handle *handle, struct context *context, struct xrcd *xrcd,
		    const struct transport *transport);
int xrc_handle_open(struct xrc_handle *handle, struct context *context, struct xrcd *xrcd,
		    const struct transport *transport, uint32_t qpn);

/* The target goes with its last handle. */
void xrc_handle_fini(struct xrc_handle *handle);

/*
 * With a `mask` of 0 it only queries. It lets go of the adapter lock while it waits for another
 * process.
 */
int xrc_handle_modify_and_query(struct xrc_handle *handle, struct ibv_qp_attr *attr, int mask);

void xrc_serve_doorbells(struct hca *hca);

/* After a member has left. */
void xrc_sweep(struct hca *hca);
