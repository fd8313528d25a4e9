/*
 * XRC domains (IBTA annex 14). Each SRQ of one has a hidden queue pair, whose number is the SRQ's,
 * and which any sender of the domain may use. Callers hold the adapter lock.
 */
#pragma once

#include "hca/qp.h"

struct xrcd {
	struct object object;
	uint32_t id; /* the same in every process that has opened it */
};

int xrcd_init(struct xrcd *xrcd, struct context *context, const struct ibv_xrcd_init_attr *attr);
void xrcd_fini(struct xrcd *xrcd);

int xrc_create_srq_qp(struct srq *srq, struct xrcd *xrcd);
void xrc_destroy_srq_qp(struct srq *srq);
