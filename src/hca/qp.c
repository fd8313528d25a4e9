#include "hca/qp.h"

#include "hca/xrc_share.h"
#include "ipc/doorbell.h"
#include "ipc/traffic.h"

int qp_create_nothing(UNUSED struct qp *qp)
{
	return 0;
}

void qp_do_nothing(UNUSED struct qp *qp)
{
}

const struct transport qp_sends_nothing = { qp_create_nothing, qp_do_nothing, qp_do_nothing };

void qp_recall_cause(struct session *session, uint32_t qpn)
{
	if (!explain_recall(session, qpn))
		explain("a request broke a rule; its sender's process tells which");
}

struct request_text qp_request_text(uint64_t wr_id, bool is_from_ring)
{
	struct request_text request;

	snprintf(request.text, sizeof(request.text), "%s %" PRIu64,
		 is_from_ring ? "in WQE" : "with wr_id", is_from_ring ? (uint16_t)wr_id : wr_id);
	return request;
}

void qp_tell_drop(const struct qp *qp, const char *what)
{
	tell(qp->session, "QP %#x drops %s", qp->qpn, what);
}

void qp_tell_failure(const struct qp *qp, const char *what, uint64_t wr_id,
		     enum ibv_wc_status status)
{
	traffic_count_error(qp->session->fabric, qp->record);
	tell(qp->session, "QP %#x: the %s %s ends with %s", qp->qpn, what,
	     qp_request_text(wr_id, qp->recv_cq->ring).text, status_name(status));
}

void qp_tell_flush(const struct qp *qp, const char *what, uint32_t count)
{
	/* Otherwise the program has ended the connection, or its peer has. */
	if (!count || (!qp->error && !qp->sq.has_failed))
		return;
	if (qp->error && explain_recall(qp->session, qp->qpn))
		explain("the queue pair is in ERR, since %s", explain_reason());
	else
		explain("the queue pair is in %s", qp_state_name(qp->state));
	tell_in_passing("QP %#x: %u %s%s with IBV_WC_WR_FLUSH_ERR", qp->qpn, count, what,
			count == 1 ? " ends" : "s end");
}

void qp_set_error(struct qp *qp, enum qp_error error)
{
	uint64_t state_word = load_relaxed(&qp->record->state_word);

	if (!word_error(state_word) && word_state(state_word) != IBV_QPS_ERR)
		explain_leave(qp->session, qp->qpn);
	while (!word_error(state_word) && word_state(state_word) != IBV_QPS_RESET &&
	       word_state(state_word) != IBV_QPS_ERR &&
	       !atomic_compare_exchange_weak(&qp->record->state_word, &state_word,
					     state_word | (uint64_t)error << WORD_ERROR_SHIFT))
		continue;
}

COLD void qp_fail_later(struct qp *qp, enum qp_error error)
{
	qp_set_error(qp, error);
	doorbell_ring_self(qp->session, DOORBELL_QP, qp->index);
}

static bool is_error(enum ibv_event_type type)
{
	return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
	       type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_PATH_MIG_ERR ||
	       type == IBV_EVENT_WQ_FATAL;
}

void qp_raise(struct qp *qp, enum ibv_event_type type)
{
	if (qp->type == IBV_QPT_XRC_RECV && qp->record)
		xrc_share_raise(qp->session, qp->record, type);
	if (qp->is_wq)
		type = IBV_EVENT_WQ_FATAL;
	if (is_error(type) && !qp->object.is_hidden) {
		qp_recall_cause(qp->session, qp->qpn);
		tell(qp->session, "%s %#x gets %s", qp->is_wq ? "WQ" : "QP", qp->qpn,
		     event_name(type));
	}
	object_raise(&qp->object, type);
}

void qp_note_contact(struct qp *qp)
{
	if (!qp->contact_reported) {
		qp->contact_reported = true;
		qp_raise(qp, IBV_EVENT_COMM_EST);
	}
}

void qp_report_drained(struct qp *qp)
{
	qp->attr.sq_draining = 0;
	if (qp->attr.en_sqd_async_notify)
		qp_raise(qp, IBV_EVENT_SQ_DRAINED);
}
