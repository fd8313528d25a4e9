/* Creating and destroying queue pairs. */
#include "hca/qp.h"

#include "hca/qpn.h"
#include "hca/tags.h"
#include "hca/watch.h"
#include "util/tokens.h"

#include <stdlib.h>

/* Programs that ask for no inline data, and then use a little, work on hardware. */
#define MIN_INLINE_BYTES 64

#define KNOWN_INIT_ATTRS                                                               \
	(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS | \
	 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)

struct table qp_table;
struct lock qp_intake_lock = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static int create_nothing(struct qp *qp)
{
	(void)qp;
	return 0;
}

static void do_nothing(struct qp *qp)
{
	(void)qp;
}

const struct transport qp_sends_nothing = { create_nothing, do_nothing, do_nothing };

static int check_limit(const char *name, uint32_t value, uint32_t limit)
{
	return value > limit
		       ? refuse(-EINVAL, "%s is %u, above the limit of %u", name, value, limit)
		       : 0;
}

static int check_capacities(const struct ibv_qp_init_attr_ex *attr)
{
	const struct limits *limits = adapter_limits();
	const struct ibv_qp_cap *cap = &attr->cap;

	if (check_limit("max_send_wr", cap->max_send_wr, limits->qp_wr) ||
	    check_limit("max_send_sge", cap->max_send_sge, limits->sge) ||
	    check_limit("max_inline_data", cap->max_inline_data, limits->inline_bytes) ||
	    check_limit("max_tso_header", attr->max_tso_header, MAX_TSO_HEADER_BYTES))
		return refuse_as(-EINVAL);
	if (!attr->srq && (check_limit("max_recv_wr", cap->max_recv_wr, limits->qp_wr) ||
			   check_limit("max_recv_sge", cap->max_recv_sge, limits->sge)))
		return refuse_as(-EINVAL);
	return 0;
}

static int check_features(const struct ibv_qp_init_attr_ex *attr)
{
	bool has_frames = attr->qp_type == frame_qp_type();
	uint32_t attrs = KNOWN_INIT_ATTRS | (has_frames ? IBV_QP_INIT_ATTR_MAX_TSO_HEADER : 0U);
	uint32_t flags =
		(has_frames ? IBV_QP_CREATE_SOURCE_QPN : 0U) |
		(has_frames || attr->qp_type == IBV_QPT_UD ? IBV_QP_CREATE_BLOCK_SELF_MCAST_LB
							   : 0U) |
		(attr->qp_type == IBV_QPT_RAW_PACKET ? IBV_QP_CREATE_CVLAN_STRIPPING : 0U);
	uint64_t send_ops = 0;

	if (attr->qp_type == IBV_QPT_RAW_PACKET && !has_frames)
		return refuse(-EOPNOTSUPP, "InfiniBand has no raw packet queue pairs");
	if (attr->comp_mask & ~attrs || attr->create_flags & ~flags)
		return refuse(-EOPNOTSUPP, "type %s lacks comp_mask bits %#x and create flags %#x",
			      qp_type_name(attr->qp_type), attr->comp_mask & ~attrs,
			      attr->create_flags & ~flags);
	for (unsigned opcode = 0; opcode < OPCODE_COUNT; opcode++)
		if (request_is_offered(opcode, attr->qp_type))
			send_ops |= opcodes[opcode].send_ops_flag;
	if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS && attr->send_ops_flags & ~send_ops)
		return refuse(-EOPNOTSUPP, "this type lacks send_ops_flags %#x",
			      (unsigned)(attr->send_ops_flags & ~send_ops));
	return 0;
}

static int check_source(const struct context *context, const struct ibv_qp_init_attr_ex *attr)
{
	const struct qp *source = qpn_find_own(attr->source_qpn);

	if (!(attr->create_flags & IBV_QP_CREATE_SOURCE_QPN) ||
	    (source && source->object.context == context && source->ibv.qp_type == attr->qp_type &&
	     source->source == source && !source->wq && !source->rss))
		return 0;
	return refuse(-EINVAL, "source_qpn %#x is no plain %s QP of this context", attr->source_qpn,
		      qp_type_name(attr->qp_type));
}

static bool may_use(const struct context *context, struct ibv_cq *cq)
{
	const struct object *object = &to_cq(cq)->object;

	return object_belongs(object, context) ||
	       (!object_is_inherited(object) && object->context->is_internal);
}

static int check_objects(const struct context *context, const struct ibv_qp_init_attr_ex *attr)
{
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd || !attr->send_cq ||
	    !attr->recv_cq)
		return refuse(-EINVAL, "a PD and both CQs are needed");
	if (attr->srq &&
	    (to_srq(attr->srq)->srq_qp || (to_srq(attr->srq)->tags && attr->qp_type != IBV_QPT_RC)))
		return refuse(-EINVAL, "a queue pair of type %s cannot have this SRQ",
			      qp_type_name(attr->qp_type));
	if (to_pd(attr->pd)->object.context != context || !may_use(context, attr->send_cq) ||
	    !may_use(context, attr->recv_cq) ||
	    (attr->srq && !object_belongs(&to_srq(attr->srq)->object, context)))
		return refuse(-EINVAL, "the PD, a CQ or the SRQ is of another context");
	return check_source(context, attr);
}

static bool has_tags(const struct ibv_qp_init_attr_ex *attr)
{
	return attr->srq && to_srq(attr->srq)->tags;
}

/* Gives a queue pair what its type leaves out, so that the rest need not ask. */
static struct ibv_qp_init_attr_ex complete_attributes(const struct ibv_qp_init_attr_ex *given)
{
	struct ibv_qp_init_attr_ex attr = { 0 };

	/* A program that was built with older headers has a shorter structure. */
	memcpy(&attr, given, offsetof(struct ibv_qp_init_attr_ex, xrcd));
	attr.create_flags =
		given->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS ? given->create_flags : 0;
	attr.max_tso_header =
		given->comp_mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER ? given->max_tso_header : 0;
	attr.source_qpn = attr.create_flags & IBV_QP_CREATE_SOURCE_QPN ? given->source_qpn : 0;
	attr.send_ops_flags =
		given->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? given->send_ops_flags : 0;
	if (attr.qp_type == IBV_QPT_XRC_SEND) {
		attr.recv_cq = attr.send_cq;
		attr.srq = NULL;
		attr.cap.max_recv_wr = attr.cap.max_recv_sge = 0;
	} else if (has_tags(&attr)) {
		attr.recv_cq = &to_srq(attr.srq)->cq->ibv;
		attr.send_cq = attr.send_cq ? attr.send_cq : attr.recv_cq;
		attr.cap = (struct ibv_qp_cap){ 0 };
	}
	return attr;
}

static int init_send_queue(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	static const struct ibv_qp_cap for_rendezvous = { RENDEZVOUS_SLOTS, 0, MAX_TAG_SGE, 0,
							  MAX_RENDEZVOUS_BYTES };
	int ret = has_tags(attr) ? sq_init(&qp->sq, to_pd(attr->pd), &for_rendezvous, 0, false)
				 : sq_init(&qp->sq, to_pd(attr->pd), &qp->attr.cap,
					   attr->max_tso_header, attr->sq_sig_all);

	qp->sq.max_wr = qp->attr.cap.max_send_wr;
	return ret;
}

static void count_as_user(struct qp *qp, int change)
{
	object_count_users(&to_pd(qp->ibv.pd)->object, change);
	object_count_users(&qp->send_cq->object, change);
	object_count_users(&qp->recv_cq->object, change);
	if (qp->ibv.srq)
		object_count_users(&to_srq(qp->ibv.srq)->object, change);
	if (qp->source != qp)
		object_count_users(&qp->source->object, change);
}

static void init_handle(struct qp *qp, const struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp_cap *cap = &qp->attr.cap;

	qp->ibv = (struct ibv_qp){ .context = attr->pd->context,
				   .qp_context = attr->qp_context,
				   .pd = attr->pd,
				   .send_cq = attr->send_cq,
				   .recv_cq = attr->recv_cq,
				   .srq = attr->srq,
				   .qp_type = attr->qp_type,
				   .mutex = PTHREAD_MUTEX_INITIALIZER,
				   .cond = PTHREAD_COND_INITIALIZER };
	qp->send_cq = to_cq(attr->send_cq);
	qp->recv_cq = to_cq(attr->recv_cq);
	qp->rq = attr->srq ? &to_srq(attr->srq)->rq : &qp->own_rq;
	qp->extended = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	qp->takes_no_receive = attr->srq || attr->qp_type == IBV_QPT_XRC_SEND;
	qp->source = attr->source_qpn ? qpn_find_own(attr->source_qpn) : qp;
	qp->blocks_loopback = attr->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
	pd_init_lock(to_pd(attr->pd), &qp->lock);
	pd_init_lock(to_pd(attr->pd), &qp->batch_lock);
	list_init(&qp->rendezvous);
	list_init(&qp->groups);

	*cap = attr->cap;
	cap->max_send_sge = (uint32_t)max_u64(cap->max_send_sge, 1);
	cap->max_recv_sge = attr->srq ? 0 : (uint32_t)max_u64(cap->max_recv_sge, 1);
	cap->max_recv_wr = attr->srq ? 0 : cap->max_recv_wr;
	cap->max_inline_data = (uint32_t)max_u64(
		cap->max_inline_data, min_u64(MIN_INLINE_BYTES, adapter_limits()->inline_bytes));
}

static void withdraw(const struct qp *qp)
{
	lock_acquire(&qp_intake_lock, LOCK_INTAKE);
	table_remove(&qp_table, qp->index);
	lock_release(&qp_intake_lock, LOCK_INTAKE);
}

static int publish(struct qp *qp, uint32_t reserved)
{
	int index = reserved == QP_ANY_INDEX ? table_add(&qp_table, qp, ARENA_MAX_QPS)
					     : table_put(&qp_table, reserved, qp);

	if (index < 0)
		return refuse_memory("a queue pair");
	qp->index = qp->ibv.handle = (uint32_t)index;
	qp->ibv.qp_num = qpn_for_index(qp->index);

	struct qp_record *record = qp->ibv.qp_num ? arena_qp(&session.arena, qp->index) : NULL;

	if (!record) {
		withdraw(qp);
		return refuse(-ENOMEM, "the fabric has no QP number left");
	}
	qp->record = record;
	record->rq = qp->rq->record_offset;
	record->cq = qp->recv_cq->record_offset;
	record->pd = qp->ibv.pd->handle;
	record->type = (uint8_t)qp->ibv.qp_type;
	record->device = (uint16_t)qp->object.context->device;
	record->has_srq = qp->rq->shared;
	record->has_tags = qp->rq->record->tags != 0;
	record->traits = 0;
	record->retries = record->errors = 0;
	record->xrc_domain = 0;
	record->xrc_share = 0;
	record->max_send_wr = qp->attr.cap.max_send_wr;
	record->max_recv_wr = qp->attr.cap.max_recv_wr;
	store_release(&record->qpn, qp->ibv.qp_num);
	mark_raise(&session.arena.header->qp_end, qp->index + 1);
	return 0;
}

int qp_create_at(struct context *context, struct ibv_qp_init_attr_ex *given,
		 const struct transport *transport, uint32_t index, struct qp **result)
{
	const struct ibv_qp_init_attr_ex completed = complete_attributes(given), *attr = &completed;
	struct qp *qp = calloc(1, sizeof(*qp));
	int ret =
		qp ? object_init(&qp->object, context, RESOURCE_QP) : refuse_memory("a queue pair");

	if (ret)
		goto free_qp;
	if (!context->is_internal &&
	    ((ret = check_features(attr)) || (ret = check_objects(context, attr)) ||
	     (ret = check_capacities(attr))))
		goto fini_object;
	init_handle(qp, attr);
	qp->transport = qp->local_transport = transport;
	ret = init_send_queue(qp, attr);
	if (ret)
		goto fini_object;
	if (!attr->srq && (ret = rq_init(&qp->own_rq, to_pd(attr->pd), qp->attr.cap.max_recv_wr,
					 qp->attr.cap.max_recv_sge, false)))
		goto fini_sq;
	if ((ret = transport->create(qp)))
		goto fini_rq;
	ret = publish(qp, index);
	if (ret)
		goto destroy_link;
	qp_set_trait(qp, QP_STRIPS_VLAN, attr->create_flags & IBV_QP_CREATE_CVLAN_STRIPPING);
	count_as_user(qp, 1);
	given->cap = qp->attr.cap;
	*result = qp;
	return 0;

destroy_link:
	transport->destroy(qp);
fini_rq:
	if (!attr->srq)
		rq_fini(&qp->own_rq);
fini_sq:
	sq_fini(&qp->sq);
fini_object:
	object_fini(&qp->object);
free_qp:
	free(qp);
	return ret;
}

int qp_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
	      const struct transport *transport, struct qp **result)
{
	return qp_create_at(context, attr, transport, QP_ANY_INDEX, result);
}

int qp_block_loopback(struct qp *qp, bool blocks)
{
	if (qp->ibv.qp_type != IBV_QPT_UD)
		return refuse(-EINVAL, "QP %#x is not UD, and has no multicast", qp->ibv.qp_num);
	qp->blocks_loopback = blocks;
	return object_check(&qp->object);
}

int qp_destroy(struct qp *qp)
{
	int ret = object_check_unused(&qp->object);

	if (ret || object_is_inherited(&qp->object))
		return ret;
	if (!list_empty(&qp->groups))
		return refuse(-EBUSY, "QP %#x is still attached to a multicast group",
			      qp->ibv.qp_num);

	lock_acquire(&qp->lock, LOCK_QP);
	qp_enter_reset(qp);
	lock_release(&qp->lock, LOCK_QP);
	watch_remove(qp);
	store_release(&qp->record->qpn, 0);
	withdraw(qp);
	context_purge_events(&qp->object);
	qp->transport->destroy(qp);
	if (!qp->rq->shared)
		rq_fini(&qp->own_rq);
	sq_fini(&qp->sq);
	count_as_user(qp, -1);
	object_fini(&qp->object);
	return 0;
}

void qp_free(struct qp *qp, bool wait)
{
	if (wait && !object_is_inherited(&qp->object))
		tokens_await_acknowledgement(&qp->ibv.mutex, &qp->ibv.cond,
					     &qp->ibv.events_completed, qp->object.async_handed);
	object_free(qp, &qp->object);
}

void qp_prune_all(void)
{
	table_for_each(struct qp, qp, &qp_table) {
		if (!qp->local_transport->prune)
			continue;
		lock_acquire(&qp->lock, LOCK_QP);
		qp->local_transport->prune(qp);
		lock_release(&qp->lock, LOCK_QP);
	}
}

void qp_forget(void)
{
	table_clear(&qp_table);
	lock_init(&qp_intake_lock);
	qpn_forget();
	watch_forget();
}
