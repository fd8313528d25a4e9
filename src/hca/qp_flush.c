#include "hca/qp_flush.h"

#include "hca/arrival.h"
#include "hca/cqe.h"
#include "hca/responder.h"
#include "hca/ring.h"
#include "hca/tags.h"
#include "ipc/traffic.h"

void qp_close(struct qp *qp, enum ibv_qp_state state)
{
	bool closes = state == IBV_QPS_ERR || state == IBV_QPS_RESET;
	uint64_t old = load_relaxed(&qp->record->state_word), new;

	/* An error stays in the state word until a closing state takes it out. */
	do {
		new = (old & ~(WORD_STATE | (closes ? WORD_ERROR : 0))) | state;
		if (state == IBV_QPS_RESET)
			new = (uint64_t)(word_incarnation(old) + 1) << WORD_INCARNATION_SHIFT;
	} while (!atomic_compare_exchange_weak(&qp->record->state_word, &old, new));
	store_relaxed(&qp->state, state);
	if (!closes)
		return;
	qp->error = word_error(old);
	qp->attr.sq_draining = 0;
	if (word_receives(old & ~WORD_ERROR))
		visit_quiesce(qp->session);
}

/* Counts it in `*flushed` if it is only flushed, and else tells of it. */
static void complete_with(struct qp *qp, uint64_t wr_id, enum ibv_wc_status status,
			  uint32_t *flushed)
{
	if (status == IBV_WC_WR_FLUSH_ERR) {
		++*flushed;
	} else {
		qp_recall_cause(qp->session, qp->qpn);
		qp_tell_failure(qp, "receive", wr_id, status);
	}

	struct completion *entry = cq_append(qp->recv_cq);

	if (!entry)
		return;
	*entry = (struct completion){ .wc = { .wr_id = wr_id,
					      .status = status,
					      .opcode = IBV_WC_RECV,
					      .qp_num = qp->qpn },
				      .user = &qp->sq.user };
	cq_notify(qp->recv_cq, true);
}

void qp_watch_failed_rings(struct hca *hca)
{
	hca->ring_flush_backoff_ns = NS_PER_MS;
	os_signal(hca->session.doorbell);
}

static void flush_ring(struct qp *qp, enum ibv_wc_status status)
{
	uint32_t number, flushed = 0;

	for (; cqe_fail_receive(qp, status, &number); status = IBV_WC_WR_FLUSH_ERR) {
		flushed += status == IBV_WC_WR_FLUSH_ERR;
		if (status == IBV_WC_WR_FLUSH_ERR)
			continue;
		qp_recall_cause(qp->session, qp->qpn);
		qp_tell_failure(qp, "receive", number, status);
	}
	qp_tell_flush(qp, "receive", flushed);
}

void qp_flush_receives(struct qp *qp, enum ibv_wc_status first_status)
{
	struct rq *rq = qp->rq;
	uint32_t holding = load_relaxed(&qp->record->holding), flushed = 0;

	if (rq->ring) {
		flush_ring(qp, first_status);
		return;
	}
	lock_acquire(&qp->recv_cq->lock, LOCK_CQ);
	rings_drain(qp->recv_cq);
	lock_acquire(&rq->lock, LOCK_RQ);
	for (uint64_t wr_id; tags_take_back(qp, &wr_id); first_status = IBV_WC_WR_FLUSH_ERR)
		complete_with(qp, wr_id, first_status, &flushed);
	if (rq->shared && arrival_is_held_by(qp, holding))
		complete_with(qp, rq_release(rq, holding), first_status, &flushed);
	for (uint64_t at = load_relaxed(&rq->completed); !rq->shared && at != rq->posted; at++) {
		complete_with(qp, rq_release(rq, (uint32_t)at & rq->layout.mask), first_status,
			      &flushed);
		first_status = IBV_WC_WR_FLUSH_ERR;
	}
	lock_release(&rq->lock, LOCK_RQ);
	lock_release(&qp->recv_cq->lock, LOCK_CQ);
	qp_tell_flush(qp, "receive", flushed);
}

void qp_discard_receives(struct qp *qp)
{
	struct rq *rq = qp->rq;
	uint32_t holding = load_relaxed(&qp->record->holding);

	/* The program gets a shared WQE back only by its CQE. */
	if (rq->ring && rq->shared)
		cqe_fail_receive(qp, IBV_WC_WR_FLUSH_ERR, &holding);
	else if (rq->ring)
		cqe_ring_write_own(qp->recv_cq, NULL);
	scoped_lock(&qp->recv_cq->lock, LOCK_CQ);
	rings_discard(qp->recv_cq, qp->index);
	qp->has_failed_receive = false;
	scoped_lock(&rq->lock, LOCK_RQ);
	if (!rq->shared) {
		rq->posted = 0;
		store_relaxed(&rq->completed, 0);
		store_relaxed(&rq->record->posted, 0);
		store_relaxed(&rq->record->taken, 0);
	} else if (arrival_is_held_by(qp, holding)) {
		rq_release(rq, holding);
	}
	for (uint64_t wr_id; tags_take_back(qp, &wr_id);)
		continue;
}

void qp_flush(struct qp *qp)
{
	const struct error_effects *effects = responder_effects(qp->error);

	qp_flush_receives(qp, effects->receive);
	if (qp->rq->ring && !qp->rq->shared)
		qp_watch_failed_rings(qp->object.hca);
	qp->transport->disconnect(qp);
	if (effects->has_event) {
		traffic_count_error(qp->session->fabric, qp->record);
		qp_raise(qp, effects->event);
	}
	if (qp->rq->shared)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}
