/* Completes receives: for a cell that a peer has put in a completion ring. */
#pragma once

#include "hca/qp.h"

struct arrival {
	struct qp *qp; /* NULL if the message was dropped, and there is no completion */
	uint32_t cells;
	bool solicited;
};

static ALWAYS_INLINE void arrival_describe(const struct qp *qp, const struct cell *cell,
					   struct ibv_wc *wc)
{
	unsigned flags = cell_flags(cell);

	*wc = (struct ibv_wc){
		.opcode = flags & CELL_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.byte_len = cell->length,
		.imm_data = cell->immediate,
		.qp_num = qp->qpn,
		.src_qp = cell->source & QPN_MASK,
		.slid = qp->address.dlid,
		.sl = qp->address.sl,
		.wc_flags = (flags & CELL_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
			    (flags & CELL_INVALIDATE ? IBV_WC_WITH_INV : 0) |
			    (flags & CELL_DATAGRAM ? IBV_WC_GRH : 0),
	};
}

/* How many cells the message takes in its completion ring. */
uint32_t arrival_cells(const struct cell *cell);

struct arrival arrival_complete_any(struct cq *cq, const struct cell *cell, struct ibv_wc *wc);

/* Needs the CQ's lock. Puts a datagram into the receive's buffers. */
static ALWAYS_INLINE struct arrival arrival_complete(struct cq *cq, const struct cell *cell,
						     struct ibv_wc *wc)
{
	struct qp *qp = qp_by_index(cq->object.hca, cell->qp_index);
	uint32_t flags = cell_flags(cell);

	if (unlikely(!qp || qp->recv_cq != cq || qp->type == QPT_XRC_SRQ ||
		     flags & (CELL_DATAGRAM | CELL_TAGGED)))
		return arrival_complete_any(cq, cell, wc);

	/* The common case: a connection's message, which is in its buffer already. */
	struct rq *rq = qp->rq;
	uint32_t number = cell->receive;
	bool is_due;

	fence_through_peer(&rq->record->posted);
	if (rq->shared) {
		__builtin_prefetch(to_pointer(cell->buffer)); /* from the sender's cache */
		lock_acquire(&rq->lock, LOCK_RQ);
	}
	is_due = rq->shared ? rq_is_posted(rq, number)
			    : number == (uint32_t)load_relaxed(&rq->completed);
	if (likely(is_due)) {
		arrival_describe(qp, cell, wc);
		wc->wr_id = rq_release(rq, number & rq->layout.mask);
	}
	if (rq->shared)
		lock_release(&rq->lock, LOCK_RQ);
	return (struct arrival){ is_due ? qp : NULL, 1, flags & CELL_SOLICITED };
}

/* The same, with the completion going into the CQ's private queue. */
struct arrival arrival_queue(struct cq *cq, const struct cell *cell);

/* Needs the shared queue's lock. Claims its oldest WQE, if that is among the first `posted`. */
bool arrival_claim_shared(struct qp *qp, uint64_t posted, uint32_t *number);

/* For a shared queue, under its lock: whether the queue pair has claimed that WQE. */
static inline bool arrival_is_held_by(const struct qp *qp, uint32_t number)
{
	return rq_is_posted(qp->rq, number) &&
	       load_relaxed(&rq_wqe(&qp->rq->layout, number)->claim) == claim_by(qp->qpn);
}
