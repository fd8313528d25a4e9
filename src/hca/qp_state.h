/* What happens when a queue pair fails or is reset. */
#pragma once

#include "hca/qp_flush.h"

/* Takes the locks itself. Returns 0, or a negative errno and the request in `*bad`. */
int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
/* After the program has posted to its ring of receives. */
void qp_note_receives(struct qp *qp);

/* These need the adapter lock. */
/* Flushes what has been put into the rings of those in ERR. Returns when to do so again. */
uint64_t qp_serve_failed_rings(struct hca *hca);
void qp_serve_doorbells(struct hca *hca);
/* Puts in the error state those that use a CQ that has overrun, or all of them for NULL. */
void qp_fail_users_of(struct hca *hca, const struct cq *cq);

/* The rest needs the queue pair's lock, and is not to be called on a visit. */

/* Enters the error state for what the responder has found. */
void qp_fail(struct qp *qp, enum qp_error error);

void qp_enter_error(struct qp *qp);
void qp_enter_reset(struct qp *qp);

/* Acts on what peers have written into the state word. */
void qp_notice_state_word(struct qp *qp);
