#include "hca/srq.h"

#include "hca/tags.h"
#include "hca/xrc.h"
#include "ipc/doorbell.h"
#include "util/table.h"
#include "util/tokens.h"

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

static enum ibv_srq_type type_of(const struct ibv_srq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type : IBV_SRQT_BASIC;
}

static int check_objects(const struct context *context, const struct ibv_srq_init_attr_ex *attr)
{
	static const uint32_t needs[] = {
		[IBV_SRQT_BASIC] = IBV_SRQ_INIT_ATTR_PD,
		[IBV_SRQT_XRC] =
			IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD,
		[IBV_SRQT_TM] = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
	};
	enum ibv_srq_type type = type_of(attr);

	if (type >= ARRAY_SIZE(needs) || attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse(-EINVAL, "an SRQ's type, %u, or comp_mask, %#x, is unknown", type,
			      attr->comp_mask);
	if (type != IBV_SRQT_BASIC && fabric_is_iwarp(session.fabric))
		return refuse(-EOPNOTSUPP, "iWARP has only basic SRQs");
	if (needs[type] & ~attr->comp_mask)
		return refuse(-EINVAL, "an SRQ of type %u needs comp_mask bits %#x", type,
			      needs[type] & ~attr->comp_mask);
	if (!attr->pd || to_pd(attr->pd)->object.context != context ||
	    (type != IBV_SRQT_BASIC &&
	     (!attr->cq || !object_belongs(&to_cq(attr->cq)->object, context))) ||
	    (type == IBV_SRQT_XRC &&
	     (!attr->xrcd || !object_belongs(&to_xrcd(attr->xrcd)->object, context))))
		return refuse(-EINVAL,
			      "an SRQ's PD, CQ or XRC domain is missing, or of another context");
	return 0;
}

static int specialise(struct srq *srq, const struct ibv_srq_init_attr_ex *attr)
{
	if (type_of(attr) == IBV_SRQT_BASIC)
		return 0;
	srq->cq = to_cq(attr->cq);
	object_count_users(&srq->cq->object, 1);
	return type_of(attr) == IBV_SRQT_TM ? tags_create(srq, &attr->tm_cap)
					    : xrc_create_srq_qp(srq, to_xrcd(attr->xrcd));
}

int srq_create(struct context *context, struct ibv_srq_init_attr_ex *attr, struct srq **result)
{
	uint32_t max_sge = (uint32_t)max_u64(attr->attr.max_sge, 1);
	struct srq *srq =
		object_create(context, RESOURCE_SRQ, sizeof(*srq), offsetof(struct srq, object));
	int ret;

	if (!srq)
		return refuse_as(-errno);
	if ((ret = check_objects(context, attr)) ||
	    (ret = check_size(attr->attr.max_wr, max_sge)) ||
	    (ret = rq_init(&srq->rq, to_pd(attr->pd), attr->attr.max_wr, max_sge, true)))
		goto fini_object;
	ret = table_add(&srqs, srq, TABLE_CAPACITY);
	if (ret < 0) {
		ret = refuse_memory("an SRQ");
		goto fini_rq;
	}
	srq->rq.record->srq_id = (uint32_t)ret;
	srq->ibv = (struct ibv_srq){ .context = attr->pd->context,
				     .srq_context = attr->srq_context,
				     .pd = attr->pd,
				     .handle = (uint32_t)ret,
				     .mutex = PTHREAD_MUTEX_INITIALIZER,
				     .cond = PTHREAD_COND_INITIALIZER };
	object_count_users(&to_pd(attr->pd)->object, 1);
	ret = specialise(srq, attr);
	if (ret) {
		srq_destroy(srq);
		free(srq);
		return ret;
	}
	srq->key = key_list(srq, &(struct key_record){ .kind = KEY_SRQ,
						       .pd = attr->pd->handle,
						       .length = type_of(attr),
						       .device = (uint16_t)context->device });
	attr->attr.max_sge = max_sge;
	*result = srq;
	return 0;

fini_rq:
	rq_fini(&srq->rq);
fini_object:
	object_fini(&srq->object);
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

int srq_destroy(struct srq *srq)
{
	if (srq->srq_qp && !object_is_inherited(&srq->object))
		xrc_destroy_srq_qp(srq);

	int ret = object_check_unused(&srq->object);

	if (ret || object_is_inherited(&srq->object))
		return ret;
	table_remove(&srqs, srq->rq.record->srq_id);
	context_purge_events(&srq->object);
	if (srq->key)
		key_unlist(srq->key);
	if (srq->tags)
		tags_destroy(srq);
	if (srq->cq)
		object_count_users(&srq->cq->object, -1);
	rq_fini(&srq->rq);
	object_count_users(&to_pd(srq->ibv.pd)->object, -1);
	object_fini(&srq->object);
	return 0;
}

void srq_free(struct srq *srq, bool wait)
{
	if (wait && !object_is_inherited(&srq->object))
		tokens_await_acknowledgement(&srq->ibv.mutex, &srq->ibv.cond,
					     &srq->ibv.events_completed, srq->object.async_handed);
	object_free(srq, &srq->object);
}

static void serve(uint32_t id)
{
	struct srq *srq = table_get(&srqs, id);

	if (srq && srq->armed && !srq->rq.record->limit)
		raise_limit_event(srq);
}

void srq_serve_doorbells(void)
{
	doorbell_serve(DOORBELL_SRQ, load_relaxed(&srqs.end), serve);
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
	table_clear(&srqs);
}
