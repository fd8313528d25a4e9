/* What happens when a queue pair's state changes, by a verb or by an error. */
#include "hca/qp.h"

#include "hca/arrival.h"
#include "hca/hooks.h"
#include "hca/migration.h"
#include "hca/tags.h"
#include "hca/xrc.h"
#include "ipc/doorbell.h"
#include "ipc/traffic.h"

void qp_recall_cause(uint32_t qpn)
{
	if (!explain_recall(qpn))
		explain("a request broke a rule; its sender's process tells which");
}

void qp_tell_drop(const struct qp *qp, const char *what)
{
	tell("QP %#x drops %s", qp->ibv.qp_num, what);
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	if (qp->ibv.qp_type == IBV_QPT_XRC_RECV)
		xrc_target_raise(qp, type);
	context_raise(qp->object.context, &qp->object,
		      qp->wq ? (struct ibv_async_event){ .element.wq = qp->wq, IBV_EVENT_WQ_FATAL }
			     : (struct ibv_async_event){ .element.qp = &qp->ibv, type });
}

void qp_note_contact(struct qp *qp)
{
	if (!qp->contact_reported) {
		qp->contact_reported = true;
		qp_raise(qp, IBV_EVENT_COMM_EST);
	}
}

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
		visit_quiesce();
}

void qp_flush(struct qp *qp)
{
	const struct error_effects *effects = match_error_effects(qp->error);

	arrival_flush(qp, effects->receive);
	qp->transport->disconnect(qp);
	if (effects->has_event) {
		qp->record->errors++;
		qp_raise(qp, effects->event);
	}
	if (qp->rq->shared)
		qp_raise(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
}

void qp_enter_error(struct qp *qp)
{
	if (qp->state == IBV_QPS_ERR)
		return;
	qp_close(qp, IBV_QPS_ERR);
	sq_run(qp, false);
	qp_flush(qp);
}

static void purge_completions(struct qp *qp, struct cq *cq)
{
	lock_acquire(&cq->lock, LOCK_CQ);
	cq_purge(cq, qp);
	lock_release(&cq->lock, LOCK_CQ);
}

void qp_enter_reset(struct qp *qp)
{
	struct qp_record *record = qp->record;

	if (qp->state == IBV_QPS_RESET)
		return;
	qp_close(qp, IBV_QPS_RESET);
	arrival_discard(qp);
	tags_drop_rendezvous(qp);
	purge_completions(qp, qp->recv_cq);
	purge_completions(qp, qp->send_cq);
	if (qp->debug_state)
		hooks.reset(qp);
	sq_clear(qp);
	qp->transport->disconnect(qp);

	traffic_retire(session.fabric, record);
	record->port = 0;
	record->dest_qpn = 0;
	store_relaxed(&record->remote_port, 0);
	store_relaxed(&record->peer_id, 0);
	store_relaxed(&record->path, QP_PATH_SHARED);
	store_relaxed(&record->access, 0);
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->contact_reported = false;
}

void qp_report_drained(struct qp *qp)
{
	qp->attr.sq_draining = 0;
	if (qp->attr.en_sqd_async_notify)
		qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}

void qp_notice_state_word(struct qp *qp)
{
	uint64_t state_word = load_acquire(&qp->record->state_word);

	if (state_word & WORD_CONTACTED)
		qp_note_contact(qp);
	migration_notice(qp);
	if (word_error(state_word))
		qp_enter_error(qp);
}

static void set_error(struct qp *qp, enum qp_error error)
{
	uint64_t state_word = load_relaxed(&qp->record->state_word);

	if (!word_error(state_word) && word_state(state_word) != IBV_QPS_ERR)
		explain_leave(qp->ibv.qp_num);
	while (!word_error(state_word) && word_state(state_word) != IBV_QPS_RESET &&
	       word_state(state_word) != IBV_QPS_ERR &&
	       !atomic_compare_exchange_weak(&qp->record->state_word, &state_word,
					     state_word | (uint64_t)error << WORD_ERROR_SHIFT))
		continue;
}

COLD void qp_fail(struct qp *qp, enum qp_error error)
{
	set_error(qp, error);
	qp_enter_error(qp);
}

COLD void qp_fail_later(struct qp *qp, enum qp_error error)
{
	set_error(qp, error);
	doorbell_ring_self(DOORBELL_QP, qp->index);
}

static void serve(uint32_t index)
{
	struct qp *qp = qp_by_index(index);

	if (!qp || !(load_acquire(&qp->record->state_word) &
			     (WORD_ERROR | WORD_CONTACTED | WORD_MOVED | WORD_NOT_MOVED) ||
		     qp->record->has_tags))
		return;
	lock_acquire(&qp->lock, LOCK_QP);
	qp_notice_state_word(qp);
	if (qp->record->has_tags)
		tags_start_rendezvous(qp);
	lock_release(&qp->lock, LOCK_QP);
}

void qp_serve_doorbells(void)
{
	doorbell_serve(DOORBELL_QP, load_relaxed(&qp_table.end), serve);
}

void qp_fail_users_of(const struct cq *cq)
{
	table_for_each(struct qp, qp, &qp_table) {
		if (cq && qp->send_cq != cq && qp->recv_cq != cq)
			continue;
		if (cq)
			explain("its CQ %u is in error", cq->ibv.handle);
		else
			explain("the fabric's manager has gone");
		set_error(qp, cq ? QP_ERROR_FATAL : QP_ERROR_REPORTED);
		serve(qp->index);
	}
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct rq *rq = &qp->own_rq;
	int ret;

	if (object_is_inherited(&qp->object) || unlikely(qp->takes_no_receive)) {
		*bad = wr;
		return qp->takes_no_receive
			       ? refuse(-EINVAL, "QP %#x has no receive queue of its own",
					qp->ibv.qp_num)
			       : object_check(&qp->object);
	}
	lock_acquire(&rq->lock, LOCK_RQ);

	/* If the state changes after this, whoever changes it flushes under the same lock. */
	enum ibv_qp_state state = load_relaxed(&qp->state);

	if (likely(state != IBV_QPS_RESET)) {
		ret = rq_post(rq, wr, bad);
	} else {
		*bad = wr;
		ret = refuse(-EINVAL, "QP %#x is in RESET, and takes receives from INIT on",
			     qp->ibv.qp_num);
	}
	lock_release(&rq->lock, LOCK_RQ);
	rq_announce(rq);

	if (unlikely(state == IBV_QPS_ERR)) {
		lock_acquire(&qp->lock, LOCK_QP);
		if (qp->state == IBV_QPS_ERR)
			arrival_flush(qp, IBV_WC_WR_FLUSH_ERR);
		lock_release(&qp->lock, LOCK_QP);
	}
	return ret;
}
