#include "core/srq.h"

#include "base/table.h"
#include "base/tokens.h"
#include "shm/attention.h"

#include <stdlib.h>

static struct table srqs;

static int check_size(uint32_t max_wr, uint32_t max_sge)
{
	const struct limits *limits = adapter_limits();

	if (max_wr < 1 || max_wr > limits->srq_wr)
		return refuse(-EINVAL, "an SRQ of %u is outside 1 to max_srq_wr, %u", max_wr,
			      limits->srq_wr);
	if (max_sge > limits->sge)
		return refuse(-EINVAL, "max_sge is %u, above max_srq_sge, %u", max_sge,
			      limits->sge);
	return 0;
}

int srq_create(struct pd *pd, struct ibv_srq_init_attr *attr, struct srq **result)
{
	uint32_t max_sge = (uint32_t)max_u64(attr->attr.max_sge, 1);
	struct srq *srq = calloc(1, sizeof(*srq));
	int ret = srq ? object_init(&srq->object, pd->object.context, RESOURCE_SRQ) : -ENOMEM;

	if (ret)
		goto free_srq;
	ret = check_size(attr->attr.max_wr, max_sge);
	if (ret || (ret = rq_init(&srq->rq, pd->ibv.handle, attr->attr.max_wr, max_sge, true)))
		goto fini_object;
	ret = table_add(&srqs, srq, TABLE_CAPACITY);
	if (ret < 0)
		goto fini_rq;
	srq->rq.record->srq_id = (uint32_t)ret;
	srq->ibv = (struct ibv_srq){ .context = pd->ibv.context,
				     .srq_context = attr->srq_context,
				     .pd = &pd->ibv,
				     .handle = (uint32_t)ret,
				     .mutex = PTHREAD_MUTEX_INITIALIZER,
				     .cond = PTHREAD_COND_INITIALIZER };
	attr->attr.max_sge = max_sge;
	pd->object.users++;
	*result = srq;
	return 0;

fini_rq:
	rq_fini(&srq->rq);
fini_object:
	object_fini(&srq->object);
free_srq:
	free(srq);
	return ret;
}

static void raise_limit_event(struct srq *srq)
{
	srq->armed = false;
	context_raise(srq->object.context, &srq->object,
		      (struct ibv_async_event){ .element.srq = &srq->ibv,
						.event_type = IBV_EVENT_SRQ_LIMIT_REACHED });
}

int srq_modify(struct srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	int ret = object_check(&srq->object);
	uint32_t max_wr = mask & IBV_SRQ_MAX_WR ? attr->max_wr : srq->rq.max_wr;

	if (ret || (ret = check_size(max_wr, 0)))
		return ret;
	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return refuse(-EINVAL, "ibv_modify_srq: mask %#x has unknown bits", (unsigned)mask);

	uint64_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : srq->rq.record->limit;

	if (limit > max_wr)
		return refuse(-EINVAL, "ibv_modify_srq: the limit, %u, is above max_wr, %u",
			      (uint32_t)limit, max_wr);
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

int srq_destroy(struct srq *srq)
{
	int ret = object_check_unused(&srq->object);

	if (ret || object_is_inherited(&srq->object))
		return ret;
	table_remove(&srqs, srq->rq.record->srq_id);
	context_purge_events(&srq->object);
	rq_fini(&srq->rq);
	to_pd(srq->ibv.pd)->object.users--;
	object_fini(&srq->object);
	return 0;
}

void srq_free(struct srq *srq, bool wait)
{
	if (wait && !object_is_inherited(&srq->object))
		tokens_await_acknowledgement(&srq->ibv.mutex, &srq->ibv.cond,
					     &srq->ibv.events_completed, srq->object.async_handed);
	free(srq);
}

static void serve(uint32_t id)
{
	struct srq *srq = table_get(&srqs, id);

	if (srq && srq->armed && !srq->rq.record->limit)
		raise_limit_event(srq);
}

void srq_serve_attention(void)
{
	attention_serve(ATTENTION_SRQ, load_relaxed(&srqs.end), serve);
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

void srq_forget(void)
{
	table_fini(&srqs);
}
