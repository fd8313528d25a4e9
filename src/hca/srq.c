#include "hca/srq.h"

#include "ipc/doorbell.h"

int srq_check_size(struct session *session, uint32_t max_wr, uint32_t max_sge)
{
	const struct limits *limits = session_limits(session);

	if (max_wr < 1 || max_wr > limits->srq_wr)
		return refuse(-EINVAL, "an SRQ of %u is outside 1 to max_srq_wr, %u", max_wr,
			      limits->srq_wr);
	if (max_sge > limits->sge)
		return refuse(-EINVAL, "max_sge is %u, above max_srq_sge, %u", max_sge,
			      limits->sge);
	return 0;
}

static void raise_limit_event(struct srq *srq)
{
	srq->armed = false;
	object_raise(&srq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	int ret = object_check(&srq->object);
	uint32_t max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->rq.max_wr;

	if (ret || (ret = srq_check_size(srq->rq.session, max_wr, 0)))
		return ret;
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(-EINVAL, "mask %#x has unknown bits", (unsigned)mask);

	uint64_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->rq.record->limit;

	if (limit > max_wr)
		return refuse(-EINVAL, "the limit, %u, is above max_wr, %u", (uint32_t)limit,
			      max_wr);
	if (mask & IBV_SRQ_MAX_WR && (ret = rq_resize(&srq->rq, max_wr)))
		return ret;
	if (mask & IBV_SRQ_LIMIT) {
		if (!atomic_exchange(&srq->rq.record->limit, limit) && srq->armed)
			raise_limit_event(srq);
		srq->armed = limit;
	}
	return 0;
}

int srq_query(struct srq *srq, struct ibv_srq_attr *attr)
{
	int ret = object_check(&srq->object);

	if (!ret)
		*attr = (struct ibv_srq_attr){ srq->rq.max_wr, srq->rq.max_sge,
					       (uint32_t)srq->rq.record->limit };
	return ret;
}

static void serve(void *srqs, uint32_t id)
{
	struct srq *srq = table_get(srqs, id);

	if (srq && srq->armed && !srq->rq.record->limit)
		raise_limit_event(srq);
}

void srq_serve_doorbells(struct hca *hca)
{
	doorbell_serve(&hca->session, DOORBELL_SRQ, load_relaxed(&hca->srqs.end), serve,
		       &hca->srqs);
}

int srq_post(struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (object_is_inherited(&srq->object)) {
		*bad = wr;
		return object_check(&srq->object);
	}
	lock_acquire(&srq->rq.lock, LOCK_RQ);

	int ret = rq_post(&srq->rq, wr, bad);

	lock_release(&srq->rq.lock, LOCK_RQ);
	rq_announce(&srq->rq);
	return ret;
}
