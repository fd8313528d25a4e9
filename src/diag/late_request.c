#include "diag/late_request.h"

#define HOLD_NS NS_PER_MS

struct late_request {
	uint64_t due_ns;
	bool is_under_way;
	struct request request;
	struct ibv_sge sge;
	uint8_t bytes[];
};

bool late_request_hold(struct qp *qp, struct request *request)
{
	struct late_request *late_request =
		qp->debug_state->late_request || request->opcode == IBV_WR_TSO ||
				request->length > MAX_FRAME_BYTES
			? NULL
			: malloc(sizeof(*late_request) + request->length);
	struct scatter_list list;
	struct visit *visit;

	if (!late_request || request_open(qp->session, request, qp->record->pd, &list, &visit)) {
		free(late_request);
		return false;
	}
	*late_request =
		(struct late_request){ os_now_ns() + HOLD_NS,
				       false,
				       *request,
				       { (uintptr_t)late_request->bytes, request->length } };
	request_copy_out(&list, late_request->bytes);
	visit_end(visit);
	late_request->request.sges = &late_request->sge;
	late_request->request.num_sge = 1;
	late_request->request.flags = (request->flags & PLAIN_SEND_FLAGS) | IBV_SEND_INLINE;
	qp->debug_state->late_request = late_request;
	if (!qp->object.hca->late_requests++)
		os_signal(qp->session->doorbell);
	return true;
}

void late_request_drop(struct qp *qp)
{
	qp->object.hca->late_requests -= qp->debug_state->late_request != NULL;
	free(qp->debug_state->late_request);
	qp->debug_state->late_request = NULL;
}

int late_request_send(struct qp *qp, bool will_sleep)
{
	struct late_request *late_request = qp->debug_state->late_request;
	int result =
		late_request ? qp->transport->execute(qp, &late_request->request, will_sleep) : 0;

	if (result < 0) {
		late_request->is_under_way = true;
		return result;
	}
	late_request_drop(qp);
	return 0;
}

int late_request_finish(struct qp *qp, bool will_sleep)
{
	return qp->debug_state->late_request && qp->debug_state->late_request->is_under_way
		       ? late_request_send(qp, will_sleep)
		       : 0;
}

/* A transport has room for one request that is under way, which may be the queue's own. */
uint64_t late_requests_serve(struct hca *hca)
{
	uint64_t now_ns = hca->late_requests ? os_now_ns() : 0;

	if (!now_ns)
		return NEVER;
	table_for_each(struct qp, qp, &hca->qps) {
		scoped_lock(&qp->lock, LOCK_QP);
		if (qp->debug_state && qp->debug_state->late_request &&
		    now_ns >= qp->debug_state->late_request->due_ns && qp->sq.wait != WAIT_ROOM)
			late_request_send(qp, false);
	}
	return hca->late_requests ? now_ns + HOLD_NS : NEVER;
}
