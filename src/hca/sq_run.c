#include "hca/sq_run.h"

#include "hca/migration.h"
#include "hca/mkey.h"
#include "hca/qp_flush.h"
#include "hca/tags.h"

void sq_watch(struct qp *qp)
{
	scoped_mutex(&qp->object.hca->watch_mutex);
	list_append(&qp->object.hca->watched, &qp->sq.watch_node);
}

static void watch_stall(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	sq->backoff_ns = SQ_FIRST_BACKOFF_NS;
	if (sq->watched && !sq->watcher_sleeps)
		return;
	if (!sq->watched)
		sq_watch(qp);
	sq->watched = true;
	sq->watcher_sleeps = false;
	os_signal(qp->session->doorbell);
}

static uint64_t give_up_time(const struct qp *qp, enum sq_wait wait)
{
	const struct ibv_qp_attr *attr = &qp->attr;

	if (wait == WAIT_RECEIVE && attr->rnr_retry != RNR_RETRY_FOREVER)
		return os_now_ns() + attr->rnr_retry * sq_rnr_delay_ns(qp->sq.rnr_timer);
	if (wait == WAIT_RESPONDER && attr->timeout)
		return os_now_ns() + (attr->retry_cnt + 1U) * sq_ack_timeout_ns(attr->timeout);
	return NEVER;
}

static void set_stalled(struct qp *qp, bool stalled)
{
	struct cq *cq = qp->send_cq;

	if (qp->sq.stalled == stalled)
		return;
	qp->sq.stalled = stalled;
	scoped_lock(&cq->lock, LOCK_CQ);
	if (stalled)
		list_append(&cq->stalled, &qp->sq.stalled_node);
	else
		list_remove(&qp->sq.stalled_node);
	store_relaxed(&cq->stalled_count, load_relaxed(&cq->stalled_count) + (stalled ? 1U : -1U));
}

COLD enum ibv_wc_status sq_explain_no_receive(const struct qp *qp)
{
	return refuse(IBV_WC_RNR_RETRY_EXC_ERR, "QP %#x had no receive posted, and rnr_retry is %u",
		      qp->attr.dest_qp_num, qp->attr.rnr_retry);
}

int sq_note_wait(struct qp *qp, enum sq_wait wait)
{
	struct sq *sq = &qp->sq;
	bool is_new = wait != sq->wait;

	if (is_new) {
		sq->wait = wait;
		sq->give_up_ns = give_up_time(qp, wait);
	}
	if (sq->give_up_ns != NEVER && os_now_ns() >= sq->give_up_ns) {
		if (wait == WAIT_RECEIVE)
			return (int)sq_explain_no_receive(qp);
		if (!migration_move(qp))
			return refuse(IBV_WC_RETRY_EXC_ERR, "QP %#x gave no answer in %u tries: %s",
				      qp->attr.dest_qp_num, qp->attr.retry_cnt + 1,
				      explain_reason());
		/* The alternate path gets as many tries. */
		sq->give_up_ns = give_up_time(qp, wait);
		is_new = true;
	}
	if (is_new) {
		qp->record->retries += wait == WAIT_RECEIVE || wait == WAIT_RESPONDER;
		set_stalled(qp, true);
		watch_stall(qp);
	}
	return wait;
}

int sq_admit(struct qp *qp, uint32_t count)
{
	int result = debugging(qp->session)
			     ? qp->object.hca->debug->admit(qp, sq_request(&qp->sq, count), count)
			     : 0;

	if (unlikely(result < 0))
		return sq_note_wait(qp, WAIT_TIME);
	qp->sq.wait = WAIT_NONE;
	set_stalled(qp, false);
	return result;
}

COLD void sq_fail_request(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
	/* A reliable connection cannot go on. The others lose only their send queue. */
	bool whole = qp_is_reliable(qp);

	qp_tell_failure(qp, opcodes[request->opcode].name, request->wr_id, status);
	if (qp->ring && qp->ring->survives(qp)) {
		sq_complete(qp, request, status);
		return;
	}
	qp->sq.has_failed = true;
	qp_close(qp, whole ? IBV_QPS_ERR : IBV_QPS_SQE);
	sq_complete(qp, request, status);
	if (whole)
		qp_flush(qp);
}

NOINLINE void sq_complete_rare(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
	enum ibv_wc_status settled = request_settle(qp->session, request, qp->record->pd, status);
	struct request done = *request; /* its slot is free once it has finished */

	if (settled != status) {
		qp_fail_later(qp, QP_ERROR_REPORTED);
		qp_tell_failure(qp, opcodes[done.opcode].name, done.wr_id, settled);
	}
	if (!(done.flags & REQUEST_IS_RENDEZVOUS)) {
		sq_finish(qp, done.wr_id, done.opcode, done.flags, done.length, settled);
		return;
	}
	sq_finish(qp, 0, done.opcode, 0, 0, IBV_WC_SUCCESS);
	tags_end_request(qp, &done, settled);
}

void sq_end_oldest(struct qp *qp, enum ibv_wc_status status)
{
	struct request *request = sq_request(&qp->sq, qp->sq.executed);

	if (likely(!status)) {
		sq_complete(qp, request, status);
		return;
	}
	sq_fail_request(qp, request, status);
	sq_run(qp, false);
}

enum ibv_wc_status sq_perform_local(const struct qp *qp, const struct request *request)
{
	if (request->opcode == WR_OF_RING)
		return qp->ring->perform(qp, request);
	if (request->opcode == WR_REGISTER)
		return mkey_register(qp->object.hca, qp->record, request->extra);
	return request->opcode == IBV_WR_BIND_MW
		       ? mw_bind(qp->object.hca, qp->record, &request->bind)
		       : mw_invalidate(qp->object.hca, qp->record, request->immediate);
}

static bool may_run(const struct qp *qp)
{
	/* While it drains, a queue pair finishes only the request that it had begun. */
	return qp->state == IBV_QPS_RTS || (qp->state == IBV_QPS_SQD && qp->sq.wait);
}

static COLD void flush(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	qp_tell_flush(qp, "send request", sq->posted - sq->executed);
	while (sq->executed != sq->posted)
		sq_complete(qp, sq_request(sq, sq->executed), IBV_WC_WR_FLUSH_ERR);
}

void sq_run(struct qp *qp, bool will_sleep)
{
	struct sq *sq = &qp->sq;

	if (qp->transport->run && (qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD)) {
		qp->transport->run(qp);
		if (unlikely(qp->ring))
			qp->ring->resume(qp);
		return;
	}
	while (sq->executed != sq->posted && may_run(qp))
		if (!sq_execute(qp, sq_request(sq, sq->executed), will_sleep))
			return;
	if (unlikely(qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE))
		flush(qp);
	set_stalled(qp, false);
	if (unlikely(qp->attr.sq_draining))
		qp_report_drained(qp);
	if (unlikely(qp->ring))
		qp->ring->resume(qp);
}

void sq_retry_from_poll(struct qp *qp)
{
	store_relaxed(&qp->sq.polls, load_relaxed(&qp->sq.polls) + 1);
	sq_run(qp, false);
}

void sq_abandon(struct qp *qp, uint32_t first, uint32_t end)
{
	while (first != end)
		request_settle(qp->session, sq_request(&qp->sq, first++), 0, IBV_WC_WR_FLUSH_ERR);
}

void sq_clear(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	sq_abandon(qp, sq->executed, sq->posted);
	set_stalled(qp, false);
	sq->posted = sq->executed = sq->slot_base = sq->refused_end = 0;
	store_relaxed(&sq->user.retired, 0);
	sq->has_failed = sq->has_signalled = false;
	sq->wait = WAIT_NONE;
}
