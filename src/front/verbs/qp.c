#include "front/verbs/qp.h"

#include "diag/injection_point.h"
#include "diag/lifetimes.h"
#include "diag/receives.h"
#include "diag/tracker.h"
#include "front/verbs/destroy.h"
#include "front/verbs/wr.h"
#include "hca/multicast.h"
#include "hca/qp_modify.h"
#include "hca/qp_state.h"
#include "transport/shm/local.h"

#define RSS_ATTRS (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH)
#define KNOWN_ATTRS                                                                    \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_MAX_TSO_HEADER)

/*
 * A program that was built with older headers has a shorter structure, so a field counts only with
 * its bit.
 */
#define GIVEN(attr, bit, field) ((attr)->comp_mask & IBV_QP_INIT_ATTR_##bit ? (attr)->field : 0)

static int check_mask(const struct ibv_qp_init_attr_ex *attr)
{
	uint32_t unknown = attr->comp_mask & ~(uint32_t)(KNOWN_ATTRS | RSS_ATTRS);

	return unknown ? refuse(-EOPNOTSUPP, "comp_mask bits %#x are unknown", unknown) : 0;
}

static int check_send_ops(const struct ibv_qp_init_attr_ex *attr)
{
	uint64_t lacking = GIVEN(attr, SEND_OPS_FLAGS, send_ops_flags);

	for (unsigned opcode = 0; opcode < OPCODE_COUNT; opcode++)
		if (request_is_offered(process_session, opcode, attr->qp_type))
			lacking &= ~(uint64_t)opcodes[opcode].send_ops_flag;
	return lacking ? refuse(-EOPNOTSUPP, "this type lacks send_ops_flags %#x",
				(unsigned)lacking)
		       : 0;
}

static bool has_dead_part(const struct qp_spec *spec)
{
	return (spec->pd && lifetimes_check_alive(&spec->pd->object)) ||
	       (spec->send_cq && lifetimes_check_alive(&spec->send_cq->object)) ||
	       (spec->recv_cq && lifetimes_check_alive(&spec->recv_cq->object)) ||
	       (spec->srq && lifetimes_check_alive(&spec->srq->object));
}

static int init_qp(struct qp_handle *handle, struct ibv_context *ibv_context,
		   const struct ibv_qp_init_attr_ex *attr)
{
	struct context *context = to_context(ibv_context);
	enum ibv_qp_type type = attr->qp_type;
	bool is_known = link_has_qp_type(&link_types[LINK_ROCE], type) || type == IBV_QPT_DRIVER;
	bool has_queues = type != IBV_QPT_XRC_RECV;
	bool receives = has_queues && type != IBV_QPT_XRC_SEND;
	struct qp_spec spec = { type,
				NULL,
				to_pd(GIVEN(attr, PD, pd)),
				has_queues && !(attr->comp_mask & RSS_ATTRS) ? to_cq(attr->send_cq)
									     : NULL,
				receives ? to_cq(attr->recv_cq) : NULL,
				receives ? to_srq(attr->srq) : NULL,
				attr->cap,
				attr->sq_sig_all,
				GIVEN(attr, CREATE_FLAGS, create_flags),
				.max_tso_header = GIVEN(attr, MAX_TSO_HEADER, max_tso_header) };
	int ret = context_enter(context);

	if (ret)
		return ret;
	/* Only a ring can complete DC's requests. */
	if (!(spec.transport = local_transport_for(context->session->fabric, type)) ||
	    (type > IBV_QPT_XRC_RECV && !(spec.send_cq && spec.send_cq->ring)))
		return refuse(is_known ? -EOPNOTSUPP : -EINVAL, "%s has no queue pairs of type %u",
			      fabric_link(context->session->fabric)->name, type);
	if (debug_settings.checks && has_dead_part(&spec))
		return refuse_as(-EINVAL);
	spec.source_qpn = spec.create_flags & IBV_QP_CREATE_SOURCE_QPN ? attr->source_qpn : 0;
	if (attr->comp_mask & RSS_ATTRS)
		return check_mask(attr)
			       ?: rss_qp_init(&handle->qp, context, spec,
					      to_table(GIVEN(attr, IND_TABLE, rwq_ind_tbl)),
					      attr->comp_mask & IBV_QP_INIT_ATTR_RX_HASH
						      ? &attr->rx_hash_conf
						      : NULL);
	if (type == IBV_QPT_XRC_RECV)
		return xrc_handle_init(&handle->xrc, context, to_xrcd(GIVEN(attr, XRCD, xrcd)),
				       spec.transport);
	handle->is_extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	return check_mask(attr) ?: check_send_ops(attr) ?: qp_init(&handle->qp, context, &spec);
}

#define HANDLE_OF(ours) ((ours) && !(ours)->object.is_hidden ? (ours)->object.handle : NULL)

struct ibv_qp *verbs_as_qp(int ret, struct qp_handle *handle, struct ibv_context *context,
			   void *qp_context, struct ibv_pd *pd)
{
	if (ret)
		return as_object(ret, NULL);

	const struct qp *qp = &handle->qp;

	handle->ibv = (struct ibv_qp){ context,
				       qp_context,
				       pd,
				       HANDLE_OF(qp->send_cq),
				       HANDLE_OF(qp->recv_cq),
				       HANDLE_OF(qp->srq),
				       qp->index,
				       qp->qpn,
				       qp->type == IBV_QPT_XRC_RECV ? handle->xrc.state : qp->state,
				       qp->type,
				       PTHREAD_MUTEX_INITIALIZER,
				       PTHREAD_COND_INITIALIZER };
	if (handle->is_extended)
		wr_start_using(handle);
	return &handle->ibv;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	struct qp_handle *handle;
	int ret = CREATE(ibv_create_qp, to_context(context), handle, qp.object,
			 init_qp(handle, context, attr));

	if (!ret && debug_settings.checks)
		tracker_check_capacities(&handle->qp);
	if (!ret && handle->qp.record && !handle->qp.rss)
		attr->cap = handle->qp.attr.cap;
	/*
	 * An XRC receive queue pair has no PD, but librdmacm looks there for the one that it gave.
	 */
	return verbs_as_qp(ret, handle, context, attr->qp_context, GIVEN(attr, PD, pd));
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
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };
	bool is_whole = (attr->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) == NEEDED &&
			attr->qp_type == IBV_QPT_XRC_RECV;
	struct qp_handle *handle;
	int ret = CREATE(
		ibv_open_qp, to_context(context), handle, qp.object,
		is_whole ? xrc_handle_open(&handle->xrc, to_context(context), to_xrcd(attr->xrcd),
					   &local_xrc, attr->qp_num)
			 : refuse(-EINVAL, "needs a number, an XRC domain, and the type XRC_RECV"));

	return verbs_as_qp(ret, handle, context,
			   attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
			   NULL);
}

EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	struct qp_handle *handle = qp_handle(to_qp(qp));

	return handle->is_extended ? &handle->ex : NULL;
}

static int modify(struct qp_handle *handle, struct ibv_qp_attr attr, int mask)
{
	int ret;

	if (handle->qp.type == IBV_QPT_XRC_RECV) {
		ret = xrc_handle_modify_and_query(&handle->xrc, &attr, mask);
	} else {
		injection_point_release(&handle->qp);
		ret = qp_modify(&handle->qp, &attr, mask);
		attr.qp_state = handle->qp.state;
	}
	if (!ret)
		handle->ibv.state = attr.qp_state;
	return ret;
}

EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	return as_errno(
		CONTROL(ibv_modify_qp, to_qp(qp), modify(qp_handle(to_qp(qp)), *attr, attr_mask)));
}

static int query(struct qp_handle *handle, struct ibv_qp_attr *attr)
{
	int ret = handle->qp.type == IBV_QPT_XRC_RECV
			  ? xrc_handle_modify_and_query(&handle->xrc, attr, 0)
			  : qp_query(&handle->qp, attr);

	if (!ret)
		handle->ibv.state = attr->qp_state;
	return ret;
}

/* The mask is a hint: every attribute may be returned. */
EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, UNUSED int attr_mask,
			struct ibv_qp_init_attr *init_attr)
{
	struct qp *ours = to_qp(qp);
	int ret = CONTROL(ibv_query_qp, ours, query(qp_handle(ours), attr));

	if (!ret && init_attr)
		*init_attr = (struct ibv_qp_init_attr){ qp->qp_context,	    qp->send_cq,
							qp->recv_cq,	    qp->srq,
							ours->attr.cap,	    qp->qp_type,
							ours->sq.signal_all };
	return as_errno(ret);
}

/* Only a write's last bytes are ordered after the rest, and this asks about all of them. */
EXPORT int ibv_query_qp_data_in_order(UNUSED struct ibv_qp *qp, UNUSED enum ibv_wr_opcode op,
				      UNUSED uint32_t flags)
{
	return 0;
}

EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	return DESTROY(ibv_destroy_qp, to_qp(qp));
}

/* A queue pair gets a group's datagrams by their GID. The LID only brings them to its port. */
EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	return as_errno(CONTROL(ibv_attach_mcast, to_qp(qp),
				process_session->subnet && !lid_is_multicast(lid)
					? refuse(-EINVAL, "%#x is no multicast LID", lid)
					: multicast_attach(to_qp(qp), gid)));
}

EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, UNUSED uint16_t lid)
{
	return as_errno(CONTROL(ibv_detach_mcast, to_qp(qp), multicast_detach(to_qp(qp), gid)));
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_recv, to_qp(qp),
				  debugging(process_session)
					  ? receives_post(to_qp(qp), NULL, wr, bad_wr)
					  : qp_post_recv(to_qp(qp), wr, bad_wr),
				  *bad_wr = wr));
}

void verbs_add_qp_ops(struct verbs_context *verbs)
{
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
	verbs->context.ops.post_recv = post_recv;
}
