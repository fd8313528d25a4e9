/* Completes receives: for a cell that a peer has put in a lane, or by flushing them. */
#pragma once

#include "core/qp.h"

struct arrival {
	struct qp *qp; /* NULL if the message was dropped, and there is no completion */
	uint32_t cells;
	bool solicited;
};

/* Needs the CQ's lock. Puts a payload that came in the cell into the receive's buffers. */
struct arrival arrival_complete(struct cq *cq, const struct cell *cell, struct ibv_wc *wc);

/*
 * For a queue pair whose gate is closed: completes what has arrived, and then the receives that it
 * still holds, the first of them with `first_status`.
 */
void arrival_flush(struct qp *qp, enum ibv_wc_status first_status);

/* The same for a reset, which empties the receive queue without completions. */
void arrival_discard(struct qp *qp);
