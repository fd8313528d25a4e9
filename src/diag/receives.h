/* What checks, faults and a trace do to receives and completions. For use while debugging(). */
#pragma once

#include "hca/srq.h"

/* Stands for qp_post_recv(), or with `srq` for srq_post(). */
int receives_post(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

/* The same for a queue that `post` fills, which is given `queue`. */
typedef int receives_poster(void *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int receives_post_by(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr,
		     struct ibv_recv_wr **bad, receives_poster *post, void *queue);

/* Before the program sees them. */
void receives_note_polled(struct hca *hca, struct ibv_wc *wc, int count);
