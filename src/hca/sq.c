/* Running a send queue: order, completion, waiting and the retry timers. */
#include "hca/migration.h"
#include "hca/mkey.h"
#include "hca/sq_run.h"
#include "hca/tags.h"

#include "hca/watch.h"
#include "proto/bth.h"
#include "util/os.h"

#include <stdlib.h>

int sq_init(struct sq *sq, struct pd *pd, const struct ibv_qp_cap *cap, uint32_t max_tso_header,
	    bool signal_all)
{
	size_t extra = max_u64(cap->max_send_sge * sizeof(struct ibv_sge),
			       sizeof(struct ibv_sge) + cap->max_inline_data);
	uint32_t slots = (uint32_t)pow2_ceil(cap->max_send_wr);

	*sq = (struct sq){ .max_wr = cap->max_send_wr,
			   .max_sge = cap->max_send_sge,
			   .max_inline = cap->max_inline_data,
			   .max_tso_header = max_tso_header,
			   .signal_all = signal_all,
			   .stride = (uint32_t)align_up(
				   sizeof(struct request) + extra + max_tso_header, 8),
			   .mask = slots - 1 };
	list_init(&sq->stalled_node);
	list_init(&sq->watch_node);
	sq->slots = pd_buffer_alloc(pd, PD_BUFFER_SEND_QUEUE, (size_t)slots * sq->stride);
	return sq->slots.memory ? 0 : refuse_memory("a send queue");
}

void sq_fini(struct sq *sq)
{
	pd_buffer_free(sq->slots);
}

struct request *sq_slot(struct sq *sq, uint32_t extra)
{
	/*
	 * Starting over keeps the slots in use in the cache, and the rest untouched. A batch is
	 * built without the queue pair's lock, but nobody else looks at the slots of an empty
	 * queue.
	 */
	if (!extra && __atomic_load_n(&sq->executed, __ATOMIC_ACQUIRE) == sq->posted)
		sq->slot_base = sq->posted;
	return sq_request(sq, sq->posted + extra);
}

void sq_keep_buffers(struct request *request)
{
	struct ibv_sge *own = (struct ibv_sge *)(request + 1);
	char *data = (char *)(own + 1);

	if (request->flags & IBV_SEND_INLINE) {
		for (uint32_t i = 0; i < request->num_sge; i++) {
			if (request->sges[i].length)
				memcpy(data, to_pointer(request->sges[i].addr),
				       request->sges[i].length);
			data += request->sges[i].length;
		}
		*own = (struct ibv_sge){ .addr = (uintptr_t)(own + 1), .length = request->length };
		request->num_sge = 1;
	} else {
		for (uint32_t i = 0; i < request->num_sge; i++)
			own[i] = request->sges[i];
	}
	request->sges = own;
}

void sq_keep_header(const struct sq *sq, struct request *request)
{
	request->datagram.header = memcpy((char *)request + sq->stride - sq->max_tso_header,
					  request->datagram.header, request->datagram.header_bytes);
}

uint64_t sq_rnr_delay_ns(uint8_t code)
{
	/* From code 2 on, the delay doubles at every second code. Code 0 is the longest. */
	unsigned step = code ? code : 32;
	uint64_t units = step == 1 ? 1 : (2ULL + step % 2) << (step / 2 - 1);

	return units * 10 * NS_PER_US;
}

uint64_t sq_ack_timeout_ns(uint8_t code)
{
	return code ? timeout_code_ns(code) : NEVER;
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
	lock_acquire(&cq->lock, LOCK_CQ);
	if (stalled)
		list_append(&cq->stalled, &qp->sq.stalled_node);
	else
		list_remove(&qp->sq.stalled_node);
	store_relaxed(&cq->stalled_count, load_relaxed(&cq->stalled_count) + (stalled ? 1U : -1U));
	lock_release(&cq->lock, LOCK_CQ);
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
	int result = debugging() ? hooks.admit(qp, sq_request(&qp->sq, count), count) : 0;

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

	cq_tell_failure(qp, opcodes[request->opcode].name, request->wr_id, status);
	qp->sq.has_failed = true;
	qp_close(qp, whole ? IBV_QPS_ERR : IBV_QPS_SQE);
	sq_complete(qp, request, status);
	if (whole)
		qp_flush(qp);
}

NOINLINE void sq_complete_rare(struct qp *qp, struct request *request, enum ibv_wc_status status)
{
	enum ibv_wc_status settled = request_settle(request, qp->record->pd, status);
	struct request done = *request; /* its slot is free once it has finished */

	if (settled != status) {
		qp_fail_later(qp, QP_ERROR_REPORTED);
		cq_tell_failure(qp, opcodes[done.opcode].name, done.wr_id, settled);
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
	if (request->opcode == WR_REGISTER)
		return mkey_register(qp->record, request->extra);
	return request->opcode == IBV_WR_BIND_MW ? mw_bind(qp->record, &request->bind)
						 : mw_invalidate(qp->record, request->immediate);
}

static bool may_run(const struct qp *qp)
{
	/* While it drains, a queue pair finishes only the request that it had begun. */
	return qp->state == IBV_QPS_RTS || (qp->state == IBV_QPS_SQD && qp->sq.wait);
}

static COLD void flush(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	cq_tell_flush(qp, "send request", sq->posted - sq->executed);
	while (sq->executed != sq->posted)
		sq_complete(qp, sq_request(sq, sq->executed), IBV_WC_WR_FLUSH_ERR);
}

void sq_run(struct qp *qp, bool will_sleep)
{
	struct sq *sq = &qp->sq;

	if (qp->transport->run && (qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD)) {
		qp->transport->run(qp);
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
}

void sq_retry_from_poll(struct qp *qp)
{
	store_relaxed(&qp->sq.polls, load_relaxed(&qp->sq.polls) + 1);
	sq_run(qp, false);
}

void sq_abandon(struct sq *sq, uint32_t first, uint32_t end)
{
	while (first != end)
		request_settle(sq_request(sq, first++), 0, IBV_WC_WR_FLUSH_ERR);
}

void sq_clear(struct qp *qp)
{
	struct sq *sq = &qp->sq;

	sq_abandon(sq, sq->executed, sq->posted);
	set_stalled(qp, false);
	sq->posted = sq->executed = sq->slot_base = 0;
	store_relaxed(&sq->retired, 0);
	sq->has_failed = false;
	sq->wait = WAIT_NONE;
}
