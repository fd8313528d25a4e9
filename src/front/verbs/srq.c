#include "front/verbs/srq.h"

#include "diag/lifetimes.h"
#include "diag/receives.h"
#include "front/verbs/destroy.h"
#include "hca/srq_setup.h"
#include "hca/tag_ops.h"

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct xrcd_handle *handle;
	int ret = CREATE(ibv_open_xrcd, to_context(context), handle, xrcd.object,
			 xrcd_init(&handle->xrcd, to_context(context), attr));

	return SHOW(ret, handle, .context = context);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return DESTROY(ibv_close_xrcd, to_xrcd(xrcd));
}

static int init_srq(struct srq *srq, struct context *context,
		    const struct ibv_srq_init_attr_ex *attr)
{
	static const uint32_t needs[] = {
		[IBV_SRQT_BASIC] = IBV_SRQ_INIT_ATTR_PD,
		[IBV_SRQT_XRC] =
			IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_XRCD,
		[IBV_SRQT_TM] = IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
	};
	struct srq_spec spec = { attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE ? attr->srq_type
									  : IBV_SRQT_BASIC,
				 attr->attr.max_wr, attr->attr.max_sge };

	if (spec.type >= ARRAY_SIZE(needs) || attr->comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return refuse(-EINVAL, "an SRQ's type, %u, or comp_mask, %#x, is unknown",
			      spec.type, attr->comp_mask);
	if (needs[spec.type] & ~attr->comp_mask)
		return refuse(-EINVAL, "an SRQ of type %u needs comp_mask bits %#x", spec.type,
			      needs[spec.type] & ~attr->comp_mask);
	spec.pd = to_pd(attr->pd);
	if (spec.type != IBV_SRQT_BASIC)
		spec.cq = to_cq(attr->cq);
	if (spec.type == IBV_SRQT_XRC)
		spec.xrcd = to_xrcd(attr->xrcd);
	if (spec.type == IBV_SRQT_TM)
		spec.tags = attr->tm_cap;
	return spec.pd && lifetimes_check_alive(&spec.pd->object) ? refuse_as(-EINVAL)
								  : srq_init(srq, context, &spec);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct srq_handle *handle;
	int ret = CREATE(ibv_create_srq, to_context(context), handle, srq.object,
			 init_srq(&handle->srq, to_context(context), attr));

	if (ret)
		return as_object(ret, NULL);
	handle->ibv = (struct ibv_srq){ context,
					attr->srq_context,
					attr->pd,
					handle->srq.rq.record->srq_id,
					PTHREAD_MUTEX_INITIALIZER,
					PTHREAD_COND_INITIALIZER };
	attr->attr.max_sge = handle->srq.rq.max_sge;
	return &handle->ibv;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex attr = { srq_init_attr->srq_context, srq_init_attr->attr,
					     IBV_SRQ_INIT_ATTR_PD, .pd = pd };
	struct ibv_srq *srq = create_srq_ex(pd->context, &attr);

	srq_init_attr->attr = attr.attr;
	return srq;
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	int ret =
		CALL(ibv_get_srq_num, to_srq(srq),
		     to_srq(srq)->srq_qp ? 0 : refuse(-EOPNOTSUPP, "only an XRC SRQ has a number"));

	if (!ret)
		*number = to_srq(srq)->srq_qp->qpn;
	return as_errno(ret);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *wr, struct ibv_ops_wr **bad)
{
	return as_errno(CALL_ELSE(ibv_post_srq_ops, to_srq(srq), tags_post(to_srq(srq), wr, bad),
				  *bad = wr));
}

EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	return as_errno(CONTROL(ibv_modify_srq, to_srq(srq),
				srq_modify(to_srq(srq), srq_attr, srq_attr_mask)));
}

EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return as_errno(CONTROL(ibv_query_srq, to_srq(srq), srq_query(to_srq(srq), srq_attr)));
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return DESTROY(ibv_destroy_srq, to_srq(srq));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_srq_recv, to_srq(srq),
				  debugging(process_session)
					  ? receives_post(NULL, to_srq(srq), wr, bad_wr)
					  : srq_post(to_srq(srq), wr, bad_wr),
				  *bad_wr = wr));
}

void verbs_add_srq_ops(struct verbs_context *verbs)
{
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->post_srq_ops = post_srq_ops;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
