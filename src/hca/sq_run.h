/*
 * Running a send queue: order, completion, waiting and the retry timers. Callers hold the queue
 * pair's lock.
 */
#pragma once

#include "hca/cqe.h"
#include "hca/qp.h"

#define SQ_FIRST_BACKOFF_NS (100 * NS_PER_US)

/* Runs, or flushes, what waits. `will_sleep` asks the transport to arrange a wake-up. */
void sq_run(struct qp *qp, bool will_sleep);
void sq_retry_from_poll(struct qp *qp);

/*
 * For a transport that has `run`, before it begins the request of that count. Returns 0, a
 * negative number if the request must wait, or its status. The queue is run when the wait ends.
 */
int sq_admit(struct qp *qp, uint32_t count);

/* Ends the oldest request. After an error, the rest have been flushed too. */
void sq_end_oldest(struct qp *qp, enum ibv_wc_status status);

/* Records that the RNR retries have run out, and returns the status for that. */
enum ibv_wc_status sq_explain_no_receive(const struct qp *qp);

/* Carries out a bind or an invalidation. */
enum ibv_wc_status sq_perform_local(const struct qp *qp, const struct request *request);

/* Frees what the requests of those counts own. */
void sq_abandon(struct qp *qp, uint32_t first, uint32_t end);

/* Forgets every request, for a reset. */
void sq_clear(struct qp *qp);

/* Puts it on the list of watch.h. */
void sq_watch(struct qp *qp);

/* Returns `wait` to go on waiting, or the status with which the request's retries end. */
int sq_note_wait(struct qp *qp, enum sq_wait wait);
void sq_fail_request(struct qp *qp, struct request *request, enum ibv_wc_status status);

/* Ends the oldest request, of which only the fields that a completion needs are given. */
static ALWAYS_INLINE void sq_finish(struct qp *qp, uint64_t wr_id, uint32_t opcode, uint32_t flags,
				    uint32_t length, enum ibv_wc_status status)
{
	struct cq *cq = qp->send_cq;

	assert(qp->sq.executed != qp->sq.posted);
	__atomic_store_n(&qp->sq.executed, qp->sq.executed + 1,
			 __ATOMIC_RELEASE); /* see sq_slot() */
	qp->sq.wait = WAIT_NONE;
	counter_add(&qp->record->requests, !status);
	if (!status && !(flags & IBV_SEND_SIGNALED) && !qp->sq.signal_all)
		return;

	if (unlikely(cq->ring)) {
		qp->sq.has_signalled = true;
		cqe_complete_send(qp, wr_id, length, status);
		return;
	}
	scoped_lock(&cq->lock, LOCK_CQ);

	struct completion *entry = cq_append(cq);

	if (likely(entry)) {
		*entry = (struct completion){ .wc = { .wr_id = wr_id,
						      .status = status,
						      .opcode = opcodes[opcode].completion,
						      .byte_len = status ? 0 : length,
						      .qp_num = qp->qpn },
					      .user = &qp->sq.user,
					      .sends_retired = qp->sq.executed,
					      .is_send = true };
		cq_notify(cq, status);
	}
}

void sq_complete_rare(struct qp *qp, struct request *request, enum ibv_wc_status status);

static ALWAYS_INLINE void sq_complete(struct qp *qp, struct request *request,
				      enum ibv_wc_status status)
{
	if (debugging(qp->session))
		qp->object.hca->debug->ended(qp, status);
	if (unlikely(request->flags & REQUEST_IS_RARE))
		sq_complete_rare(qp, request, status);
	else
		sq_finish(qp, request->wr_id, request->opcode, request->flags, request->length,
			  status);
}

/* Returns what a transport's `execute` does. */
static ALWAYS_INLINE int sq_perform(struct qp *qp, struct request *request, bool will_sleep)
{
	return likely(!opcodes[request->opcode].is_local)
		       ? qp->transport->execute(qp, request, will_sleep)
		       : (int)sq_perform_local(qp, request);
}

/* Tries the oldest request. Returns false if it has to wait. */
static ALWAYS_INLINE bool sq_execute(struct qp *qp, struct request *request, bool will_sleep)
{
	int result = debugging(qp->session)
			     ? qp->object.hca->debug->execute(qp, request, will_sleep)
			     : sq_perform(qp, request, will_sleep);

	if (likely(result == IBV_WC_SUCCESS)) {
		sq_complete(qp, request, IBV_WC_SUCCESS);
		return true;
	}
	if (result < 0 && (result = sq_note_wait(qp, (enum sq_wait)result)) < 0)
		return false;
	sq_fail_request(qp, request, (enum ibv_wc_status)result);
	return true;
}
