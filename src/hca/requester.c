#include "hca/requester.h"

static int check_local(const struct request *request)
{
	return opcodes[request->opcode].is_local ? REQUESTER_IS_LOCAL : 0;
}

static int check_depth(const struct qp *qp, const struct request *request,
		       struct send_progress progress)
{
	if (!request_awaits_reply(request) || progress.replies_due < progress.max_replies)
		return 0;
	if (progress.max_replies)
		return REQUESTER_WAITS;
	return refuse(IBV_WC_LOC_QP_OP_ERR,
		      "QP %#x was connected with an initiator_depth of 0, and so has no %s",
		      qp->qpn, opcodes[request->opcode].name);
}

static int check_fence(const struct request *request, struct send_progress progress)
{
	return request->flags & IBV_SEND_FENCE && progress.is_at_start && progress.replies_due
		       ? REQUESTER_WAITS
		       : 0;
}

int requester_admit(struct qp *qp, uint32_t count, struct send_progress progress)
{
	const struct request *request = sq_request(&qp->sq, count);

	return (progress.is_new ? sq_admit(qp, count) : 0) ?: check_local(request) ?: check_depth(qp, request, progress) ?: check_fence(request, progress);
}

enum ibv_wc_status requester_settle(const struct qp *qp, const struct request *request, int result)
{
	return result == REQUESTER_IS_LOCAL ? sq_perform_local(qp, request)
					    : (enum ibv_wc_status)result;
}
