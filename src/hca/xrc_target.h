/* XRC receive queue pairs, in the process that has them. Callers hold the adapter lock. */
#pragma once

#include "hca/qp.h"
#include "hca/xrc_share.h"

/* `index` is as in struct qp_spec. A new target is known to no domain. */
int xrc_make_target(struct hca *hca, uint32_t device, const uint32_t *index,
		    const struct transport *transport, struct qp **target);
int xrc_modify_and_query(struct qp *target, struct ibv_qp_attr *attr, int mask);

/* These two do nothing for another kind of queue pair. The second first answers a handle's call. */
void xrc_destroy_if_unheld(struct qp *target);
void xrc_target_serve(struct qp *target);
