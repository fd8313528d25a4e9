/* Writes verbs and the steps of requests into the journal, for --trace. */
#pragma once

#include "abi/verb.h"
#include "hca/qp.h"

/* The rest is called only then. */
static inline bool trace_is_on(const struct session *session)
{
	return session->fabric &&
	       unlikely(load_relaxed(&session->fabric->debug_flags) & DEBUG_TRACE);
}

/* `object` may be NULL. */
void trace_enter(struct session *session, enum verb verb, const struct object *object);
void trace_leave(struct session *session, enum verb verb, int result);

/* These three need the queue pair's lock. */
void trace_post_send(struct qp *qp, const struct request *request, uint32_t count);
void trace_end_send(struct qp *qp, enum ibv_wc_status status);
void trace_reset(const struct qp *qp);

/* One of `qp` and `srq` is NULL. */
void trace_post_receive(const struct qp *qp, const struct srq *srq, const struct ibv_recv_wr *wr);

/* After the verb that has given the completion. */
void trace_poll(const struct qp *qp, const struct ibv_wc *wc);

/* In the child of a fork. */
void trace_forget(void);
