/* Making and ending shared receive queues. Callers hold the adapter lock. */
#pragma once

#include "hca/xrc.h"

struct srq_spec {
	enum ibv_srq_type type;
	uint32_t max_wr, max_sge;
	struct pd *pd;
	struct cq *cq;		/* but for a basic one */
	struct xrcd *xrcd;	/* for XRC */
	struct ibv_tm_cap tags; /* for tag matching */
};

int srq_init(struct srq *srq, struct context *context, const struct srq_spec *spec);
void srq_fini(struct srq *srq);
