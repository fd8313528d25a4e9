/*
 * Closing a queue pair to its peers, and emptying its receive queue. Callers hold its lock, and are
 * on no visit.
 */
#pragma once

#include "hca/qp.h"

/* Changes the state. Where the new one takes no messages, no peer is at work on it afterwards. */
void qp_close(struct qp *qp, enum ibv_qp_state state);

/* After qp_close() to the error state: flushes the receives, and raises the events. */
void qp_flush(struct qp *qp);

/*
 * Completes what has arrived, and then the receives that it still holds, the first of them with
 * `first_status`.
 */
void qp_flush_receives(struct qp *qp, enum ibv_wc_status first_status);

/*
 * The same for a reset, which empties the receive queue without completions, and fills no buffer.
 */
void qp_discard_receives(struct qp *qp);

/* Needs no lock. A program may go on posting to the ring of one in ERR, and tell nobody. */
void qp_watch_failed_rings(struct hca *hca);
