/* ibv_modify_qp and ibv_query_qp: the state machine of IBTA 10.3 and its attribute masks. */
#pragma once

#include "hca/qp.h"

/* These three need the adapter lock. */
int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);
/* For one that needs no attribute but a port: takes it from RESET to RTR or RTS. */
int qp_start(struct qp *qp, uint8_t port_number, enum ibv_qp_state state);
int qp_query(struct qp *qp, struct ibv_qp_attr *attr);

/*
 * For iWARP, where a connection takes a queue pair to RTS. Needs its lock. `attr` has the peer and
 * the depths.
 */
void qp_establish(struct qp *qp, const struct ibv_qp_attr *attr, const union ibv_gid *dgid);
