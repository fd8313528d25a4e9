/* The owner's side of a tag-matching SRQ: its list, its completions, and the rendezvous. */
#pragma once

#include "hca/qp.h"
#include "hca/srq.h"
#include "hca/tag_match.h"

/* The size of the send queue that such an SRQ takes over from each queue pair. */
#define RENDEZVOUS_SLOTS 16

/* These two need the adapter lock. */
int tags_create(struct srq *srq, const struct ibv_tm_cap *cap);
void tags_destroy(struct srq *srq);

/* Returns 0, or a negative errno and the operation in `*bad`. */
int tags_post(struct srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad);

/* These two need the locks of the CQ and the SRQ. Returns false if the tag is not the QP's. */
bool tags_complete(struct qp *qp, const struct tag_note *note, struct ibv_wc *wc);

/* Frees a tag that an unfinished message has taken. Returns false if there is none. */
bool tags_take_back(struct qp *qp, uint64_t *wr_id);

/* The rest needs the queue pair's lock. */
void tags_start_rendezvous(struct qp *qp);
void tags_end_request(struct qp *qp, const struct request *request, enum ibv_wc_status status);
void tags_drop_rendezvous(struct qp *qp);
