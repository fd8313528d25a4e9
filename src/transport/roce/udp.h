/* Queue pairs whose packets go by UDP: the RoCE engine, joined to this process's sockets. */
#pragma once

#include "hca/qp.h"
#include "transport/roce/udp_end.h"

/* Takes zeroed memory, and gives it to the adapter. */
void roce_udp_init(struct roce_udp *udp, struct hca *hca);

/* See `choose_path` in struct network_ops. */
int roce_udp_choose(struct qp *qp, const struct ibv_qp_attr *attr, const struct address *address);

/* Needs the queue pair's lock. Whether RoCE packets carry what it sends to `address`. */
bool roce_udp_carries(const struct qp *qp, const struct address *address);
