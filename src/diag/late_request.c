#include "diag/late_request.h"

#include <stdlib.h>

#define HOLD_NS NS_PER_MS

struct straggler {
	uint64_t due_ns;
	bool is_under_way;
	struct request request;
	struct ibv_sge sge;
	uint8_t bytes[];
};

static _Atomic uint32_t count;

bool straggler_hold(struct qp *qp, struct request *request)
{
	struct straggler *straggler = qp->probe->straggler || request->opcode == IBV_WR_TSO ||
						      request->length > MAX_FRAME_BYTES
					      ? NULL
					      : malloc(sizeof(*straggler) + request->length);
	struct scatter_list list;
	struct visit *visit;

	if (!straggler || request_open(request, qp->record->pd, &list, &visit)) {
		free(straggler);
		return false;
	}
	*straggler = (struct straggler){ os_now_ns() + HOLD_NS,
					 false,
					 *request,
					 { (uintptr_t)straggler->bytes, request->length } };
	request_copy_out(&list, straggler->bytes);
	visit_end(visit);
	straggler->request.sges = &straggler->sge;
	straggler->request.num_sge = 1;
	straggler->request.flags = (request->flags & PLAIN_SEND_FLAGS) | IBV_SEND_INLINE;
	qp->probe->straggler = straggler;
	if (!count++)
		os_signal(session.doorbell);
	return true;
}

void straggler_drop(struct qp *qp)
{
	count -= qp->probe->straggler != NULL;
	free(qp->probe->straggler);
	qp->probe->straggler = NULL;
}

int straggler_send(struct qp *qp, bool will_sleep)
{
	struct straggler *straggler = qp->probe->straggler;
	int result = straggler ? qp->transport->execute(qp, &straggler->request, will_sleep) : 0;

	if (result < 0) {
		straggler->is_under_way = true;
		return result;
	}
	straggler_drop(qp);
	return 0;
}

int straggler_finish(struct qp *qp, bool will_sleep)
{
	return qp->probe->straggler && qp->probe->straggler->is_under_way
		       ? straggler_send(qp, will_sleep)
		       : 0;
}

/* A transport has room for one request that is under way, which may be the queue's own. */
uint64_t stragglers_serve(void)
{
	uint64_t now_ns = count ? os_now_ns() : 0;

	if (!now_ns)
		return NEVER;
	table_for_each(struct qp, qp, &qp_table) {
		lock_acquire(&qp->lock, LOCK_QP);
		if (qp->probe && qp->probe->straggler && now_ns >= qp->probe->straggler->due_ns &&
		    qp->sq.wait != WAIT_ROOM)
			straggler_send(qp, false);
		lock_release(&qp->lock, LOCK_QP);
	}
	return count ? now_ns + HOLD_NS : NEVER;
}
