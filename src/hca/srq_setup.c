#include "hca/srq_setup.h"

#include "hca/tags.h"

static int check_objects(const struct context *context, const struct srq_spec *spec)
{
	bool is_basic = spec->type == IBV_SRQT_BASIC;

	if (spec->type == IBV_SRQT_TM && !fabric_link(context->session->fabric)->has_tag_matching)
		return refuse(-EOPNOTSUPP, "%s has no tag matching",
			      fabric_link(context->session->fabric)->name);
	if (!spec->pd || spec->pd->object.context != context ||
	    (!is_basic && (!spec->cq || !object_belongs(&spec->cq->object, context))) ||
	    (spec->type == IBV_SRQT_XRC &&
	     (!spec->xrcd || !object_belongs(&spec->xrcd->object, context))))
		return refuse(-EINVAL,
			      "an SRQ's PD, CQ or XRC domain is missing, or of another context");
	return 0;
}

static int specialise(struct srq *srq, const struct srq_spec *spec)
{
	if (spec->type == IBV_SRQT_BASIC)
		return 0;
	srq->cq = spec->cq;
	object_count_users(&srq->cq->object, 1);
	return spec->type == IBV_SRQT_TM ? tags_create(srq, &spec->tags)
					 : xrc_create_srq_qp(srq, spec->xrcd);
}

int srq_init(struct srq *srq, struct context *context, const struct srq_spec *spec)
{
	struct hca *hca = context->object.hca;
	uint32_t max_sge = (uint32_t)max_u64(spec->max_sge, 1);
	int ret = object_init(&srq->object, context, RESOURCE_SRQ);

	if (ret)
		return ret;
	if ((ret = check_objects(context, spec)) ||
	    (ret = srq_check_size(context->session, spec->max_wr, max_sge)) ||
	    (ret = rq_init(&srq->rq, spec->pd, spec->max_wr, max_sge, true)))
		goto fini_object;
	ret = table_add(&hca->srqs, srq, TABLE_CAPACITY);
	if (ret < 0) {
		ret = refuse_memory("an SRQ");
		goto fini_rq;
	}
	srq->rq.record->srq_id = srq->number = (uint32_t)ret;
	srq->pd = spec->pd;
	object_count_users(&srq->pd->object, 1);
	if ((ret = specialise(srq, spec))) {
		srq_fini(srq);
		return ret;
	}
	srq->key = key_list(hca, srq,
			    &(struct key_record){ .kind = KEY_SRQ,
						  .pd = srq->pd->handle,
						  .length = spec->type,
						  .device = (uint16_t)context->device });
	return 0;

fini_rq:
	rq_fini(&srq->rq);
fini_object:
	object_fini(&srq->object);
	return ret;
}

void srq_fini(struct srq *srq)
{
	if (srq->srq_qp)
		xrc_destroy_srq_qp(srq);
	table_remove(&srq->object.hca->srqs, srq->rq.record->srq_id);
	if (srq->key)
		key_unlist(srq->object.hca, srq->key);
	if (srq->tags)
		tags_destroy(srq);
	if (srq->cq)
		object_count_users(&srq->cq->object, -1);
	rq_fini(&srq->rq);
	object_count_users(&srq->pd->object, -1);
	object_fini(&srq->object);
}
