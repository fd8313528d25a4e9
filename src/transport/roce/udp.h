/* Queue pairs whose packets go by UDP: the RoCE engine, joined to this process's sockets. */
#pragma once

#include "hca/qp.h"

/* See `choose_path` in hca/hooks.h. */
int roce_udp_choose(struct qp *qp, const struct ibv_qp_attr *attr, const struct address *address);

/* Needs the queue pair's lock. Whether RoCE packets carry what it sends to `address`. */
bool roce_udp_carries(const struct qp *qp, const struct address *address);

/* In the child of a fork. */
void roce_udp_forget(void);
