/* What a tag-matching SRQ posts: operations on its list, and the reads of its rendezvous. */
#pragma once

#include "hca/sq_run.h"
#include "hca/tags.h"

/* Returns 0, or a negative errno and the operation in `*bad`. */
int tags_post(struct srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad);

/* Needs the queue pair's lock. */
void tags_start_rendezvous(struct qp *qp);
