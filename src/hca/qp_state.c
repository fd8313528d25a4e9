#include "hca/qp_state.h"

#include "hca/migration.h"
#include "hca/tag_ops.h"
#include "ipc/doorbell.h"
#include "ipc/traffic.h"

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
	scoped_lock(&cq->lock, LOCK_CQ);
	cq_purge(cq, &qp->sq.user);
}

void qp_enter_reset(struct qp *qp)
{
	struct qp_record *record = qp->record;

	assert(lock_counts[LOCK_QP]);
	if (qp->state == IBV_QPS_RESET)
		return;
	qp_close(qp, IBV_QPS_RESET);
	qp_discard_receives(qp);
	tags_drop_rendezvous(qp);
	purge_completions(qp, qp->recv_cq);
	purge_completions(qp, qp->send_cq);
	if (qp->debug_state || debugging(qp->session))
		qp->object.hca->debug->reset(qp);
	sq_clear(qp);
	if (qp->ring)
		qp->ring->reset(qp);
	qp->transport->disconnect(qp);

	traffic_retire(qp->session->fabric, record);
	record->port = 0;
	record->dest_qpn = 0;
	store_relaxed(&record->remote_port, 0);
	store_relaxed(&record->peer_id, 0);
	store_relaxed(&record->path, QP_PATH_SHARED);
	store_relaxed(&record->access, 0);
	qp->attr = (struct ibv_qp_attr){ .cap = qp->attr.cap };
	qp->contact_reported = false;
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

COLD void qp_fail(struct qp *qp, enum qp_error error)
{
	qp_set_error(qp, error);
	qp_enter_error(qp);
}

static void serve(void *hca, uint32_t index)
{
	struct qp *qp = qp_by_index(hca, index);

	if (!qp || !(load_acquire(&qp->record->state_word) &
			     (WORD_ERROR | WORD_CONTACTED | WORD_MOVED | WORD_NOT_MOVED) ||
		     qp->record->has_tags))
		return;
	scoped_lock(&qp->lock, LOCK_QP);
	qp_notice_state_word(qp);
	if (qp->record->has_tags)
		tags_start_rendezvous(qp);
}

void qp_serve_doorbells(struct hca *hca)
{
	doorbell_serve(&hca->session, DOORBELL_QP, load_relaxed(&hca->qps.end), serve, hca);
}

void qp_fail_users_of(struct hca *hca, const struct cq *cq)
{
	table_for_each(struct qp, qp, &hca->qps) {
		if (cq && qp->send_cq != cq && qp->recv_cq != cq)
			continue;
		if (cq)
			explain("its CQ %u is in error", cq->record->id);
		else
			explain("the fabric's manager has gone");
		qp_set_error(qp, cq ? QP_ERROR_FATAL : QP_ERROR_REPORTED);
		serve(hca, qp->index);
	}
}

static void flush_if_failed(struct qp *qp)
{
	scoped_lock(&qp->lock, LOCK_QP);
	if (qp->state == IBV_QPS_ERR)
		qp_flush_receives(qp, IBV_WC_WR_FLUSH_ERR);
}

uint64_t qp_serve_failed_rings(struct hca *hca)
{
	uint64_t backoff_ns = atomic_exchange(&hca->ring_flush_backoff_ns, 0), none = 0;
	bool has_any = false;

	if (!backoff_ns)
		return NEVER;
	table_for_each(struct qp, qp, &hca->qps) {
		if (qp->own_rq.ring && load_relaxed(&qp->state) == IBV_QPS_ERR) {
			has_any = true;
			flush_if_failed(qp);
		}
	}
	if (!has_any)
		return NEVER;
	atomic_compare_exchange_strong(&hca->ring_flush_backoff_ns, &none,
				       min_u64(2 * backoff_ns, NS_PER_S));
	return os_now_ns() + backoff_ns;
}

void qp_note_receives(struct qp *qp)
{
	if (object_is_inherited(&qp->object) || !qp->own_rq.ring)
		return;
	rq_announce(&qp->own_rq);
	if (unlikely(load_relaxed(&qp->state) == IBV_QPS_ERR))
		flush_if_failed(qp);
}

int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct rq *rq = &qp->own_rq;
	int ret;

	if (object_is_inherited(&qp->object) || unlikely(qp->takes_no_receive)) {
		*bad = wr;
		return qp->takes_no_receive
			       ? refuse(-EINVAL, "QP %#x has no receive queue of its own", qp->qpn)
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
			     qp->qpn);
	}
	lock_release(&rq->lock, LOCK_RQ);
	rq_announce(rq);

	if (unlikely(state == IBV_QPS_ERR))
		flush_if_failed(qp);
	return ret;
}
