/* Attaching UD queue pairs to multicast groups. Callers hold the adapter lock. */
#pragma once

#include "hca/qp.h"

int multicast_attach(struct qp *qp, const union ibv_gid *gid);
int multicast_detach(struct qp *qp, const union ibv_gid *gid);
void multicast_detach_all(struct qp *qp);
