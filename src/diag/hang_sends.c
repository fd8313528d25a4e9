#include "diag/hang_sends.h"

#include "diag/far_end.h"
#include "hca/sq_run.h"
#include "ipc/inquiry.h"

/* Each of these returns the cause, or NULL if the wait may well end. */

static const char *why_no_receive(const struct far_end *end)
{
	struct qp_figures figures;
	struct cq_figures cq;

	if (!end->peer)
		return "it answers that it has no receive; its program must post one";

	const struct rq_record *rq = arena_at(end->peer->arena, end->record->rq);
	uint64_t posted = rq ? rq->posted : 0;
	const char *verb = end->record->has_srq ? "ibv_post_srq_recv" : "ibv_post_recv";

	if (!posted)
		return explain_as_text("that has never had a receive posted, and rnr_retry 7 waits "
				       "for ever; call %s there",
				       verb);
	inquiry_read(end->peer->arena, INQUIRY_QPS, end->index, &figures, sizeof(figures));
	inquiry_read(end->peer->arena, INQUIRY_CQS, figures.recv_cq, &cq, sizeof(cq));
	/* It is only behind, and will post more as it polls. */
	if (cq.completions && end->peer->arena->header->inquiry.state == MAY_ACT)
		return NULL;
	return explain_as_text("that has used up the %" PRIu64 " receive%s ever posted to it; call "
			       "%s again for each one that completes",
			       posted, posted == 1 ? "" : "s", verb);
}

static const char *why_no_answer(struct qp *qp, const struct far_end *end)
{
	enum ibv_qp_state state = end->peer ? word_state(end->record->state_word) : IBV_QPS_RTS;

	if (state < IBV_QPS_RTR)
		return explain_as_text("that is in %s, and receives nothing until ibv_modify_qp "
				       "takes it to RTR",
				       qp_state_name(state));
	/* One that has a timeout ends with an error, which is explained then. */
	if (qp->attr.timeout || fabric_link(qp->session->fabric)->has_streams ||
	    (!qp->transport->run && qp->sq.wait != WAIT_RESPONDER))
		return NULL;
	explain("%s", end->has_gone ? "it has gone" : "it gives no answer");
	/* A try gives the reason. */
	if (!qp->transport->run)
		sq_run(qp, true);
	return explain_as_text("%s; and a timeout of 0 waits for ever", explain_reason());
}

static void look_at(struct hang_look *look, struct qp *qp, const struct qp_figures *figures)
{
	scoped_lock(&qp->lock, LOCK_QP);
	if (qp->state != IBV_QPS_RTS || qp->sq.executed != figures->executed ||
	    qp->sq.wait == WAIT_TIME || qp->object.is_hidden)
		return;

	SCOPED(far_end_put) struct far_end end = far_end_find(qp);
	bool lacks_receive =
		qp->sq.wait == WAIT_RECEIVE || qp->sq.refused_end == qp->sq.executed + 1;

	if (end.peer && lacks_receive)
		inquiry_ask(end.peer->arena, end.peer->doorbell, 2);
	if (!hang_has_lasted(look, figures->moved_ns) ||
	    (lacks_receive && qp->attr.rnr_retry != RNR_RETRY_FOREVER))
		return;

	const char *why = lacks_receive ? why_no_receive(&end) : why_no_answer(qp, &end);

	if (why)
		hang_add(look, HANG_SEND, qp->qpn, "the %s %s on QP %#x waits for %s: %s",
			 figures->oldest_opcode,
			 qp_request_text(figures->oldest_send, figures->is_ring).text, qp->qpn,
			 far_end_text(&end, qp).text, why);
	explain_forget();
}

bool hang_find_sends(struct hang_look *look)
{
	bool has_any = false;

	for (uint32_t i = 0; i < look->figures.qp_end; i++) {
		const struct qp_figures *figures = &look->figures.qps[i];

		if (figures->posted == figures->executed)
			continue;
		has_any = true;
		if (figures->moved_ns != look->now_ns && look->count < MAX_HANGS)
			look_at(look, qp_by_index(look->hca, i), figures);
	}
	return has_any;
}
