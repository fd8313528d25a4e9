/* Completes receives: for a cell that a peer has put in a lane, or by flushing them. */
#pragma once

#include "core/qp.h"

struct arrival {
	struct qp *qp; /* NULL if the message was dropped, and there is no completion */
	uint32_t cells;
	bool solicited, is_in_chain;
};

static ALWAYS_INLINE void arrival_describe(const struct qp *qp, const struct cell *cell,
					   struct ibv_wc *wc)
{
	unsigned flags = cell_flags(cell);

	*wc = (struct ibv_wc){
		.opcode = flags & CELL_WRITE ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV,
		.byte_len = cell->length,
		.imm_data = cell->immediate,
		.qp_num = qp->ibv.qp_num,
		.src_qp = cell->source & QPN_MASK,
		.slid = qp->address.dlid,
		.sl = qp->address.sl,
		.wc_flags = (flags & CELL_IMMEDIATE ? IBV_WC_WITH_IMM : 0) |
			    (flags & CELL_INVALIDATE ? IBV_WC_WITH_INV : 0) |
			    (flags & CELL_DATAGRAM ? IBV_WC_GRH : 0),
	};
}

static ALWAYS_INLINE bool arrival_fits_note(const struct receive_note *note, uint32_t length)
{
	return length <= note->valid_bytes &&
	       note->keys_closed == load_relaxed(&session.arena.header->receive_keys_closed);
}

struct arrival arrival_complete_any(struct cq *cq, const struct cell *cell, struct ibv_wc *wc);

/* Needs the CQ's lock. Puts a payload that came in the cell into the receive's buffers. */
static ALWAYS_INLINE struct arrival arrival_complete(struct cq *cq, const struct cell *cell,
						     struct ibv_wc *wc)
{
	struct qp *qp = qp_by_index(cell->qp_index);
	uint32_t flags = cell_flags(cell), length = cell->length;

	if (unlikely(!qp || qp->recv_cq != cq || qp->ibv.srq ||
		     (flags & (CELL_PAYLOAD | CELL_DATAGRAM)) != CELL_PAYLOAD))
		return arrival_complete_any(cq, cell, wc);

	/* The common case: a small send into a first buffer that was checked when it was posted. */
	struct rq *rq = &qp->own_rq;
	uint64_t completed = load_relaxed(&rq->completed);
	const struct receive_note *note = &rq->notes[completed & rq->layout.mask];

	fence_through_peer(&rq->record->posted);
	if (unlikely(cell->receive != (uint32_t)completed || !length || length > MAX_CELL_PAYLOAD ||
		     !arrival_fits_note(note, length)))
		return arrival_complete_any(cq, cell, wc);
	copy_small(to_pointer(note->address), cell_payload(cell), length);
	arrival_describe(qp, cell, wc);
	wc->wr_id = rq_release(rq, (uint32_t)completed & rq->layout.mask);
	return (struct arrival){ qp, cells_for(length), flags & CELL_SOLICITED };
}

/* The same, with the completion going into the CQ's ring. */
struct arrival arrival_queue(struct cq *cq, const struct cell *cell);

/* Needs the shared queue's lock. Claims its oldest WQE, if that is among the first `posted`. */
bool arrival_claim_shared(struct qp *qp, uint64_t posted, uint32_t *number);

/*
 * For a queue pair whose gate is closed: completes what has arrived, and then the receives that it
 * still holds, the first of them with `first_status`.
 */
void arrival_flush(struct qp *qp, enum ibv_wc_status first_status);

/* The same for a reset, which empties the receive queue without completions. */
void arrival_discard(struct qp *qp);
