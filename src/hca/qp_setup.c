#include "hca/qp_setup.h"

#include "hca/qp_state.h"
#include "hca/qpn.h"
#include "hca/tags.h"
#include "hca/watch.h"

/* Programs that ask for no inline data, and then use a little, work on hardware. */
#define MIN_INLINE_BYTES 64

static int check_limit(const char *name, uint32_t value, uint32_t limit)
{
	return value > limit
		       ? refuse(-EINVAL, "%s is %u, above the limit of %u", name, value, limit)
		       : 0;
}

static int check_capacities(struct session *session, const struct qp_spec *spec)
{
	const struct limits *limits = session_limits(session);
	const struct ibv_qp_cap *cap = &spec->cap;

	if (check_limit("max_send_wr", cap->max_send_wr, limits->qp_wr) ||
	    check_limit("max_send_sge", cap->max_send_sge, limits->sge) ||
	    check_limit("max_inline_data", cap->max_inline_data, limits->inline_bytes) ||
	    check_limit("max_tso_header", spec->max_tso_header, MAX_TSO_HEADER_BYTES))
		return refuse_as(-EINVAL);
	if (!spec->srq && (check_limit("max_recv_wr", cap->max_recv_wr, limits->qp_wr) ||
			   check_limit("max_recv_sge", cap->max_recv_sge, limits->sge)))
		return refuse_as(-EINVAL);
	return 0;
}

static int check_flags(struct session *session, const struct qp_spec *spec)
{
	bool has_frames = spec->type == frame_qp_type(session);
	uint32_t flags =
		(has_frames ? IBV_QP_CREATE_SOURCE_QPN : 0U) |
		(has_frames || spec->type == IBV_QPT_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB : 0U) |
		(spec->type == IBV_QPT_RAW_PACKET ? IBV_QP_CREATE_CVLAN_STRIPPING : 0U);

	if (spec->create_flags & ~flags)
		return refuse(-EOPNOTSUPP, "type %s lacks create flags %#x",
			      qp_type_name(spec->type), spec->create_flags & ~flags);
	if (spec->max_tso_header && !has_frames)
		return refuse(-EOPNOTSUPP, "type %s has no TSO", qp_type_name(spec->type));
	return 0;
}

static int check_source(const struct context *context, const struct qp_spec *spec)
{
	const struct qp *source = qpn_find_own(context->object.hca, spec->source_qpn);

	if (!(spec->create_flags & IBV_QP_CREATE_SOURCE_QPN) ||
	    (source && source->object.context == context && source->type == spec->type &&
	     source->source == source && !source->is_wq && !source->rss))
		return 0;
	return refuse(-EINVAL, "source_qpn %#x is no plain %s QP of this context", spec->source_qpn,
		      qp_type_name(spec->type));
}

static bool may_use(const struct context *context, const struct cq *cq)
{
	return object_belongs(&cq->object, context) ||
	       (!object_is_inherited(&cq->object) && cq->object.is_hidden);
}

static int check_objects(const struct context *context, const struct qp_spec *spec)
{
	if (!spec->pd || !spec->send_cq || !spec->recv_cq)
		return refuse(-EINVAL, "a PD and both CQs are needed");
	if (spec->type == QPT_DCT && !spec->srq)
		return refuse(-EINVAL, "a DC target needs an SRQ");
	if (spec->srq && (spec->srq->srq_qp || (spec->srq->tags && spec->type != IBV_QPT_RC)))
		return refuse(-EINVAL, "a queue pair of type %s cannot have this SRQ",
			      qp_type_name(spec->type));
	if (spec->pd->object.context != context || !may_use(context, spec->send_cq) ||
	    !may_use(context, spec->recv_cq) ||
	    (spec->srq && !object_belongs(&spec->srq->object, context)))
		return refuse(-EINVAL, "the PD, a CQ or the SRQ is of another context");
	return check_source(context, spec);
}

static bool has_tags(const struct qp_spec *spec)
{
	return spec->srq && spec->srq->tags;
}

/* Gives a queue pair what its type leaves out, so that the rest need not ask. */
static struct qp_spec complete_spec(struct qp_spec spec)
{
	if (spec.type == IBV_QPT_XRC_SEND || spec.type == QPT_DCI) {
		spec.recv_cq = spec.send_cq;
		spec.srq = NULL;
		spec.cap.max_recv_wr = spec.cap.max_recv_sge = 0;
	} else if (has_tags(&spec)) {
		spec.recv_cq = spec.srq->cq;
		spec.send_cq = spec.send_cq ? spec.send_cq : spec.recv_cq;
		spec.cap = (struct ibv_qp_cap){ 0 };
	}
	return spec;
}

static int init_send_queue(struct qp *qp, const struct qp_spec *spec)
{
	static const struct ibv_qp_cap for_rendezvous = { RENDEZVOUS_SLOTS, 0, MAX_TAG_SGE, 0,
							  MAX_RENDEZVOUS_BYTES };
	int ret = has_tags(spec) ? sq_init(&qp->sq, spec->pd, &for_rendezvous, 0, false)
				 : sq_init(&qp->sq, spec->pd, &qp->attr.cap, spec->max_tso_header,
					   spec->signals_all);

	qp->sq.max_wr = qp->attr.cap.max_send_wr;
	return ret;
}

static void count_as_user(struct qp *qp, int change)
{
	object_count_users(&qp->pd->object, change);
	object_count_users(&qp->send_cq->object, change);
	object_count_users(&qp->recv_cq->object, change);
	if (qp->srq)
		object_count_users(&qp->srq->object, change);
	if (qp->source != qp)
		object_count_users(&qp->source->object, change);
}

static void describe(struct qp *qp, const struct qp_spec *spec)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;

	qp->session = qp->object.context->session;
	qp->type = spec->type;
	qp->pd = spec->pd;
	qp->send_cq = spec->send_cq;
	qp->recv_cq = spec->recv_cq;
	qp->srq = spec->srq;
	qp->rq = spec->srq ? &spec->srq->rq : &qp->own_rq;
	qp->transport = qp->local_transport = spec->transport;
	qp->takes_no_receive = spec->srq || spec->type == IBV_QPT_XRC_SEND || spec->type == QPT_DCI;
	qp->source = spec->create_flags & IBV_QP_CREATE_SOURCE_QPN
			     ? qpn_find_own(qp->object.hca, spec->source_qpn)
			     : qp;
	qp->blocks_loopback = spec->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	pd_init_lock(spec->pd, &qp->lock);
	list_init(&qp->rendezvous);
	list_init(&qp->groups);

	*cap = spec->cap;
	cap->max_send_sge = (uint32_t)max_u64(cap->max_send_sge, 1);
	cap->max_recv_sge = spec->srq ? 0 : (uint32_t)max_u64(cap->max_recv_sge, 1);
	cap->max_recv_wr = spec->srq ? 0 : cap->max_recv_wr;
	cap->max_inline_data = (uint32_t)max_u64(
		cap->max_inline_data,
		min_u64(MIN_INLINE_BYTES, session_limits(qp->session)->inline_bytes));
}

static void withdraw(const struct qp *qp)
{
	scoped_lock(&qp->object.hca->intake_lock, LOCK_INTAKE);
	table_remove(&qp->object.hca->qps, qp->index);
}

static int publish(struct qp *qp, const uint32_t *reserved)
{
	struct table *qps = &qp->object.hca->qps;
	int index = reserved ? table_put(qps, *reserved, qp) : table_add(qps, qp, ARENA_MAX_QPS);

	if (index < 0)
		return refuse_memory("a queue pair");
	qp->index = (uint32_t)index;
	qp->qpn = qpn_for_index(qp->object.hca, qp->index);

	struct qp_record *record = qp->qpn ? arena_qp(&qp->session->arena, qp->index) : NULL;

	if (!record) {
		withdraw(qp);
		return refuse(-ENOMEM, "the fabric has no QP number left");
	}
	qp->record = record;
	record->rq = qp->rq->record_offset;
	record->cq = qp->recv_cq->record_offset;
	record->pd = qp->pd->handle;
	record->type = (uint8_t)qp->type;
	record->device = (uint16_t)qp->object.context->device;
	record->has_srq = qp->rq->shared;
	record->has_tags = qp->rq->record->tags != 0;
	record->traits = 0;
	record->retries = record->errors = record->requests = 0;
	record->run = debug_settings.run;
	record->xrc_domain = qp->type == QPT_DCT ? dc_domain(qp->qpn) : 0;
	record->user_index = 0;
	record->xrc_share = 0;
	record->max_send_wr = qp->attr.cap.max_send_wr;
	record->max_recv_wr = qp->attr.cap.max_recv_wr;
	store_release(&record->qpn, qp->qpn);
	mark_raise(&qp->session->arena.header->qp_end, qp->index + 1);
	return 0;
}

static int init(struct qp *qp, struct context *context, const struct qp_spec *spec, bool is_hidden)
{
	int ret = object_init(&qp->object, context, RESOURCE_QP);

	if (ret)
		return ret;
	if (!qp->object.is_hidden &&
	    ((ret = check_flags(context->session, spec)) || (ret = check_objects(context, spec)) ||
	     (ret = check_capacities(context->session, spec))))
		goto fini_object;
	qp->object.is_hidden |= is_hidden;
	describe(qp, spec);
	if ((ret = init_send_queue(qp, spec)))
		goto fini_object;
	if (!spec->srq && (ret = rq_init(&qp->own_rq, spec->pd, qp->attr.cap.max_recv_wr,
					 qp->attr.cap.max_recv_sge, false)))
		goto fini_sq;
	if ((ret = qp->transport->create(qp)))
		goto fini_rq;
	if ((ret = publish(qp, spec->index)))
		goto destroy_routes;
	qp_set_trait(qp, QP_STRIPS_VLAN, spec->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING);
	count_as_user(qp, 1);
	return 0;

destroy_routes:
	qp->transport->destroy(qp);
fini_rq:
	if (!spec->srq)
		rq_fini(&qp->own_rq);
fini_sq:
	sq_fini(&qp->sq);
fini_object:
	object_fini(&qp->object);
	return ret;
}

int qp_init(struct qp *qp, struct context *context, const struct qp_spec *spec)
{
	struct qp_spec completed = complete_spec(*spec);

	return init(qp, context, &completed, false);
}

int qp_create_hidden(struct context *context, const struct qp_spec *spec, struct qp **result)
{
	struct qp *qp = calloc(1, sizeof(*qp));
	int ret = qp ? init(qp, context, spec, true) : refuse_memory("a queue pair");

	if (ret)
		free(qp);
	else
		*result = qp;
	return ret;
}

int qp_block_loopback(struct qp *qp, bool blocks)
{
	if (qp->type != IBV_QPT_UD)
		return refuse(-EINVAL, "QP %#x is not UD, and has no multicast", qp->qpn);
	qp->blocks_loopback = blocks;
	return object_check(&qp->object);
}

void qp_fini(struct qp *qp)
{
	lock_acquire(&qp->lock, LOCK_QP);
	qp_enter_reset(qp);
	lock_release(&qp->lock, LOCK_QP);
	watch_remove(qp);
	store_release(&qp->record->qpn, 0);
	withdraw(qp);
	qp->transport->destroy(qp);
	if (!qp->rq->shared)
		rq_fini(&qp->own_rq);
	sq_fini(&qp->sq);
	count_as_user(qp, -1);
	object_fini(&qp->object);
}

void qp_destroy_hidden(struct qp *qp)
{
	qp_fini(qp);
	free(qp);
}

void qp_prune_all(struct hca *hca)
{
	table_for_each(struct qp, qp, &hca->qps) {
		if (!qp->local_transport->prune)
			continue;
		scoped_lock(&qp->lock, LOCK_QP);
		qp->local_transport->prune(qp);
	}
}
