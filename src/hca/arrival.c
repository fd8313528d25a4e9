#include "hca/arrival.h"

#include "hca/indirect.h"
#include "hca/responder.h"
#include "hca/tags.h"
#include "ipc/doorbell.h"

/* On Ethernet, mlx5 gives a datagram's kind of header in `sl`, and UCX reads it there. */
enum { SL_FOR_IPV6 = 1, SL_FOR_IPV4 = 2 };

bool arrival_claim_shared(struct qp *qp, uint64_t posted, uint32_t *number)
{
	struct guard guard = match_owner_guard();
	struct rq *rq = qp->rq;

	if (match_claim(&guard, rq->record, &rq->layout, qp->record, posted, number) != MATCH_TAKEN)
		return false;
	if (match_limit_reached(&guard, rq->record))
		doorbell_ring_self(qp->session, DOORBELL_SRQ, rq->record->srq_id);
	return true;
}

static bool take_for_datagram(struct qp *qp, const struct cell *cell, uint32_t *number)
{
	struct rq *rq = qp->rq;
	uint64_t taken = load_relaxed(&rq->record->taken);
	uint32_t posted = cell->receive;

	/* A frame's sender may not have looked at the queue for some time. */
	if (posted == ANY_RECEIVE)
		posted = (uint32_t)load_acquire(&rq->record->posted);

	int32_t available = (int32_t)(posted - (uint32_t)taken);

	/* Only a receive that was posted before the datagram was sent can take it. */
	if (available <= 0)
		return false;
	if (rq->shared)
		return arrival_claim_shared(qp, taken + (uint32_t)available, number);
	*number = (uint32_t)taken & rq->layout.mask;
	store_relaxed(&rq->record->taken, taken + 1);
	return true;
}

/* Finds the WQE that the message took; a datagram takes it only now. */
static ALWAYS_INLINE bool find_receive(struct qp *qp, const struct cell *cell, uint32_t *number)
{
	struct rq *rq = qp->rq;

	if (cell_flags(cell) & CELL_DATAGRAM) {
		if (!qp->has_failed_receive && !word_error(load_relaxed(&qp->record->state_word)) &&
		    take_for_datagram(qp, cell, number))
			return true;
		qp_port(qp)->receive_drops++;
		explain("it had no receive");
		qp_tell_drop(qp, "a datagram");
		return false;
	}
	if (rq->shared) {
		*number = cell->receive;
		return rq_is_posted(rq, *number); /* the WQE is in the sender's cache */
	}
	*number = (uint32_t)load_relaxed(&rq->completed) & rq->layout.mask;
	return (uint32_t)load_relaxed(&rq->completed) == cell->receive;
}

static ALWAYS_INLINE enum qp_error place_datagram(struct rq *rq, uint32_t number,
						  const struct cell *cell, uint32_t length)
{
	struct visit *visit = visit_begin_at_home(rq->session);
	struct scatter_list list;

	if (unlikely(!visit))
		return refuse(QP_ERROR_FATAL, "the fabric has too many threads");

	enum qp_error error =
		match_scatter(&rq->session->arena, (struct key_use){ .pd = rq->pd },
			      rq_wqe(&rq->layout, number), rq->max_sge, length, &list);

	if (likely(!error) && unlikely(!indirect_copy_in(rq->session, &list, cell_payload(cell))))
		error = refuse_as(QP_ERROR_RECEIVE_PROTECTION);
	visit_end(visit);
	return error;
}

static COLD struct arrival complete_tagged(struct qp *qp, const struct cell *cell,
					   struct ibv_wc *wc)
{
	struct tag_note note;
	bool is_held;

	memcpy(&note, cell_payload(cell), sizeof(note));
	arrival_describe(qp, cell, wc);
	wc->opcode = note.outcome == TAG_UNTAGGED ? IBV_WC_TM_NO_TAG : IBV_WC_TM_RECV;
	qp->recv_cq->next_extras.tm = (struct ibv_wc_tm_info){ 0 };
	lock_acquire(&qp->rq->lock, LOCK_RQ);
	if (tag_has_matched(&note))
		is_held = tags_complete(qp, &note, wc);
	else if ((is_held = arrival_is_held_by(qp, cell->receive)))
		wc->wr_id = rq_release(qp->rq, cell->receive);
	lock_release(&qp->rq->lock, LOCK_RQ);
	return (struct arrival){ is_held ? qp : NULL, cells_for(sizeof(note)),
				 cell_flags(cell) & CELL_SOLICITED || wc->status };
}

/* An XRC SRQ's queue pair stands for every XRC queue pair, and outlives their errors. */
static COLD void describe_for_xrc(const struct qp *srq_qp, const struct cell *cell,
				  struct ibv_wc *wc)
{
	wc->qp_num = wc->src_qp;
	wc->src_qp = 0;
	if (!(cell_flags(cell) & CELL_FAILED))
		return;
	*wc = (struct ibv_wc){ wc->wr_id, (enum ibv_wc_status)cell->immediate, IBV_WC_RECV,
			       .qp_num = wc->qp_num };
	if (wc->status == IBV_WC_WR_FLUSH_ERR || !explain_recall(srq_qp->session, wc->qp_num))
		explain("the connection of QP %#x has ended", wc->qp_num);
	qp_tell_failure(srq_qp, "receive", wc->wr_id, wc->status);
}

static void describe_datagram(const struct qp *qp, const struct cell *cell, uint32_t length,
			      struct ibv_wc *wc)
{
	bool is_raw = qp->type == IBV_QPT_RAW_PACKET;
	struct datagram_trailer trailer;

	counter_add(&qp->record->traffic.in_bytes, length - (is_raw ? 0 : GRH_BYTES));
	counter_add(&qp->record->traffic.in_packets, 1);
	wc->byte_len = length;
	if (qp->type != frame_qp_type(qp->session)) {
		wc->sl = cell_payload(cell)[0] >> 4 == 6 ? SL_FOR_IPV6 : SL_FOR_IPV4;
		return;
	}
	memcpy(&trailer, cell_payload(cell) + length, sizeof(trailer));
	wc->slid = trailer.slid;
	wc->sl = trailer.sl;
	wc->dlid_path_bits = trailer.path_bits;
	wc->wc_flags &= trailer.lacks_grh ? ~(unsigned)IBV_WC_GRH : ~0U;
	wc->wc_flags |= trailer.checksum_ok ? IBV_WC_IP_CSUM_OK : 0;
	qp->recv_cq->next_extras.flow_tag = trailer.flow_tag;
	qp->recv_cq->next_extras.cvlan = trailer.cvlan;
}

uint32_t arrival_cells(const struct cell *cell)
{
	return cells_for(unlikely(cell_flags(cell) & CELL_TAGGED)
				 ? sizeof(struct tag_note)
				 : (uint32_t)min_u64(cell_datagram_bytes(cell), MAX_CELL_PAYLOAD));
}

NOINLINE struct arrival arrival_complete_any(struct cq *cq, const struct cell *cell,
					     struct ibv_wc *wc)
{
	uint32_t length = cell_datagram_bytes(cell), number;
	struct arrival arrival = { .cells = arrival_cells(cell),
				   .solicited = cell_flags(cell) & CELL_SOLICITED };
	struct qp *qp = qp_by_index(cq->object.hca, cell->qp_index);
	enum qp_error error = QP_ERROR_NONE;

	if (unlikely(!qp || qp->recv_cq != cq || length > MAX_CELL_PAYLOAD))
		return arrival;
	if (unlikely(cell_flags(cell) & CELL_TAGGED))
		return qp->record->has_tags ? complete_tagged(qp, cell, wc) : arrival;

	struct rq *rq = qp->rq;

	fence_through_peer(&rq->record->posted);
	if (cell_flags(cell) & CELL_DATAGRAM && qp->type == frame_qp_type(cq->session))
		length -= (uint32_t)min_u64(length, sizeof(struct datagram_trailer));
	if (rq->shared)
		lock_acquire(&rq->lock, LOCK_RQ);
	if (likely(find_receive(qp, cell, &number))) {
		if (length)
			error = place_datagram(rq, number, cell, length);
		arrival_describe(qp, cell, wc);
		wc->wr_id = rq_release(rq, number);
		arrival.qp = qp;
	}
	if (rq->shared)
		lock_release(&rq->lock, LOCK_RQ);

	if (unlikely(qp->type == QPT_XRC_SRQ) && arrival.qp)
		describe_for_xrc(qp, cell, wc);
	if (unlikely(error)) {
		wc->status = responder_effects(error)->receive;
		arrival.solicited = true;
		qp->has_failed_receive = true;
		qp_fail_later(qp, QP_ERROR_REPORTED);
		qp_tell_failure(qp, "receive", wc->wr_id, wc->status);
	} else if (arrival.qp && cell_flags(cell) & CELL_DATAGRAM) {
		describe_datagram(qp, cell, length, wc);
	}
	return arrival;
}

struct arrival arrival_queue(struct cq *cq, const struct cell *cell)
{
	struct ibv_wc wc;
	struct arrival arrival = arrival_complete(cq, cell, &wc);
	struct completion *entry = arrival.qp ? cq_append(cq) : NULL;

	if (entry) {
		*entry = (struct completion){ .wc = wc, .user = &arrival.qp->sq.user };
		cq_notify(cq, arrival.solicited);
	}
	return arrival;
}
