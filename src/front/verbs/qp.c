/* Queue pairs, shared receive queues and XRC domains. */
#include "front/verbs/verbs.h"
#include "hca/tags.h"
#include "hca/xrc.h"

#include "diag/injection_point.h"
#include "diag/lifetimes.h"
#include "diag/receives.h"
#include "hca/multicast.h"
#include "steering/rss.h"
#include "transport/shm/local.h"

static const struct transport *transport_for(const struct ibv_device *device, enum ibv_qp_type type)
{
	if (type == IBV_QPT_RAW_PACKET)
		return &local_raw;
	if (type != IBV_QPT_RC && device->transport_type == IBV_TRANSPORT_IWARP)
		return NULL;
	if (type == IBV_QPT_RC || type == IBV_QPT_UC)
		return &local_connected;
	if (type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV)
		return &local_xrc;
	return type == IBV_QPT_UD ? &local_datagram : NULL;
}

static bool is_xrc_handle(const struct ibv_qp *qp)
{
	return qp->qp_type == IBV_QPT_XRC_RECV;
}

/* A request that --check has held back is not flushed by what the program does next. */
static struct qp *with_nothing_held(struct qp *qp)
{
	if (qp->debug_state && !object_is_inherited(&qp->object)) {
		lock_acquire(&qp->lock, LOCK_QP);
		injection_point_release(qp);
		lock_release(&qp->lock, LOCK_QP);
	}
	return qp;
}

static int check_parts_alive(const struct ibv_qp_init_attr_ex *attr)
{
	bool has_pd = attr->comp_mask & IBV_QP_INIT_ATTR_PD && attr->pd;
	bool has_queues = attr->qp_type != IBV_QPT_XRC_RECV && !(attr->comp_mask & RSS_ATTRS);
	bool receives = has_queues && attr->qp_type != IBV_QPT_XRC_SEND;

	return (has_pd && lifetimes_check_alive(&to_pd(attr->pd)->object)) ||
			       (has_queues && attr->send_cq &&
				lifetimes_check_alive(&to_cq(attr->send_cq)->object)) ||
			       (receives && attr->recv_cq &&
				lifetimes_check_alive(&to_cq(attr->recv_cq)->object)) ||
			       (receives && attr->srq &&
				lifetimes_check_alive(&to_srq(attr->srq)->object))
		       ? refuse_as(-EINVAL)
		       : 0;
}

static int create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, struct qp **qp)
{
	const struct transport *transport = transport_for(context->device, attr->qp_type);
	bool is_known = attr->qp_type == IBV_QPT_UC || attr->qp_type == IBV_QPT_UD ||
			attr->qp_type == IBV_QPT_XRC_SEND || attr->qp_type == IBV_QPT_XRC_RECV ||
			attr->qp_type == IBV_QPT_DRIVER;

	if (!transport)
		return refuse(is_known ? -EOPNOTSUPP : -EINVAL,
			      "the device has no queue pairs of type %u", attr->qp_type);
	if (debug_settings.checks && check_parts_alive(attr))
		return refuse_as(-EINVAL);
	if (attr->comp_mask & RSS_ATTRS)
		return rss_qp_create(to_context(context), attr, qp);
	return (attr->qp_type == IBV_QPT_XRC_RECV ? xrc_target_create : qp_create)(
		to_context(context), attr, transport, qp);
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct qp *qp = NULL;
	int ret = CONTROL(ibv_create_qp, to_context(context), create_qp(context, attr, &qp));

	if (!ret && debug_settings.checks)
		tracker_check_capacities(qp);
	if (!ret && qp->extended)
		verbs_add_wr_ops(&qp->ex);
	return as_object(ret, qp);
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = { .qp_context = qp_init_attr->qp_context,
					    .send_cq = qp_init_attr->send_cq,
					    .recv_cq = qp_init_attr->recv_cq,
					    .srq = qp_init_attr->srq,
					    .cap = qp_init_attr->cap,
					    .qp_type = qp_init_attr->qp_type,
					    .sq_sig_all = qp_init_attr->sq_sig_all,
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = pd };
	struct ibv_qp *qp = create_qp_ex(pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	struct qp *qp = NULL;
	int ret = CONTROL(ibv_open_qp, to_context(context),
			  xrc_target_open(to_context(context), attr,
					  transport_for(context->device, IBV_QPT_XRC_RECV), &qp));

	return as_object(ret, qp);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return to_qp(qp)->extended ? &to_qp(qp)->ex : NULL;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return as_errno(CONTROL(ibv_modify_qp, to_qp(qp),
				(is_xrc_handle(qp) ? xrc_target_modify : qp_modify)(
					with_nothing_held(to_qp(qp)), attr, attr_mask)));
}

EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	(void)attr_mask; /* a hint: every attribute may be returned */
	return as_errno(CONTROL(
		ibv_query_qp, to_qp(qp),
		(is_xrc_handle(qp) ? xrc_target_query : qp_query)(to_qp(qp), attr, init_attr)));
}

/* Only a write's last bytes are ordered after the rest, and this asks about all of them. */
EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode op, uint32_t flags)
{
	(void)qp, (void)op, (void)flags;
	return 0;
}

int verbs_destroy_qp(struct qp *qp)
{
	return is_xrc_handle(&qp->ibv) ? xrc_target_close(qp)
	       : qp->rss	       ? rss_qp_destroy(qp)
				       : qp_destroy(with_nothing_held(qp));
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	int ret = CONTROL(ibv_destroy_qp, to_qp(qp), verbs_destroy_qp(to_qp(qp)));

	if (!ret)
		qp_free(to_qp(qp), lifetimes_may_await_events(&to_qp(qp)->object));
	return as_errno(ret);
}

/* A queue pair gets a group's datagrams by their GID. The LID only brings them to its port. */
EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return as_errno(CONTROL(ibv_attach_mcast, to_qp(qp),
				session.subnet && !lid_is_multicast(lid)
					? refuse(-EINVAL, "%#x is no multicast LID", lid)
					: multicast_attach(to_qp(qp), gid)));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	(void)lid;
	return as_errno(CONTROL(ibv_detach_mcast, to_qp(qp), multicast_detach(to_qp(qp), gid)));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct xrcd *xrcd = NULL;
	int ret = CONTROL(ibv_open_xrcd, to_context(context),
			  xrcd_open(to_context(context), attr, &xrcd));

	return as_object(ret, xrcd);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return as_errno(CONTROL(ibv_close_xrcd, to_xrcd(xrcd), xrcd_close(to_xrcd(xrcd))));
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	struct srq *srq = NULL;
	int ret = CONTROL(ibv_create_srq, to_context(context),
			  attr->comp_mask & IBV_SRQ_INIT_ATTR_PD && attr->pd &&
					  lifetimes_check_alive(&to_pd(attr->pd)->object)
				  ? refuse_as(-EINVAL)
				  : srq_create(to_context(context), attr, &srq));

	return as_object(ret, srq);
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
		*number = to_srq(srq)->srq_qp->ibv.qp_num;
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

int verbs_destroy_srq(struct srq *srq)
{
	int ret = srq_destroy(srq);

	if (!ret && !object_is_inherited(&srq->object))
		tracker_close(&srq->tracker);
	return ret;
}

EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	int ret = CONTROL(ibv_destroy_srq, to_srq(srq), verbs_destroy_srq(to_srq(srq)));

	if (!ret)
		srq_free(to_srq(srq), lifetimes_may_await_events(&to_srq(srq)->object));
	return as_errno(ret);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return as_errno(
		CALL_ELSE(ibv_post_send, to_qp(qp), sq_post(to_qp(qp), wr, bad_wr), *bad_wr = wr));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_recv, to_qp(qp),
				  debugging() ? receives_post(to_qp(qp), NULL, wr, bad_wr)
					      : qp_post_recv(to_qp(qp), wr, bad_wr),
				  *bad_wr = wr));
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_srq_recv, to_srq(srq),
				  debugging() ? receives_post(NULL, to_srq(srq), wr, bad_wr)
					      : srq_post(to_srq(srq), wr, bad_wr),
				  *bad_wr = wr));
}

void verbs_add_qp_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = get_srq_num;
	verbs->post_srq_ops = post_srq_ops;
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.post_recv = post_recv;
	verbs->context.ops.post_srq_recv = post_srq_recv;
}
