/* What checks and faults do to receives and completions. For use while debugging(). */
#pragma once

#include "hca/srq.h"

/* Stands for qp_post_recv(), or with `srq` for srq_post(). */
int receives_post(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* Before the program sees them. */
void receives_note_polled(struct hca *hca, struct ibv_wc *wc, int count);
