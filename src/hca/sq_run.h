/* The steps of one request, shared by posting and by running the queue. */
#pragma once

#include "hca/hooks.h"
#include "ipc/debug_settings.h"

/* Returns `wait` to go on waiting, or the status with which the request's retries end. */
int sq_note_wait(struct qp *qp, enum sq_wait wait);
void sq_fail_request(struct qp *qp, struct request *request, enum ibv_wc_status status);

/* Ends the oldest request, of which only the fields that a completion needs are given. */
static ALWAYS_INLINE void sq_finish(struct qp *qp, uint64_t wr_id, uint32_t opcode, uint32_t flags,
				    uint32_t length, enum ibv_wc_status status)
{
	struct cq *cq = qp->send_cq;

	__atomic_store_n(&qp->sq.executed, qp->sq.executed + 1,
			 __ATOMIC_RELEASE); /* see sq_slot() */
	qp->sq.wait = WAIT_NONE;
	if (!status && !(flags & IBV_SEND_SIGNALED) && !qp->sq.signal_all)
		return;

	lock_acquire(&cq->lock, LOCK_CQ);

	struct completion *entry = cq_append(cq);

	if (likely(entry)) {
		*entry = (struct completion){ .wc = { .wr_id = wr_id,
						      .status = status,
						      .opcode = opcodes[opcode].completion,
						      .byte_len = status ? 0 : length,
						      .qp_num = qp->ibv.qp_num },
					      .qp = qp,
					      .sends_retired = qp->sq.executed,
					      .is_send = true };
		cq_notify(cq, status);
	}
	lock_release(&cq->lock, LOCK_CQ);
}

void sq_complete_rare(struct qp *qp, struct request *request, enum ibv_wc_status status);

static ALWAYS_INLINE void sq_complete(struct qp *qp, struct request *request,
				      enum ibv_wc_status status)
{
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
	int result = debugging() ? hooks.execute(qp, request, will_sleep)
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
