#include "diag/one_shots.h"

#include "abi/injection_match.h"
#include "hca/context.h"
#include "hca/cq_setup.h"
#include "hca/migration.h"
#include "hca/qp_state.h"
#include "hca/qpn.h"
#include "hca/srq.h"

static bool is_target(const struct injection *one_shot, const struct context *context,
		      uint16_t port, uint32_t qpn)
{
	struct party party =
		injection_party(context->session->fabric, context->session->id, port, qpn);

	party.device = (int32_t)context->device;
	return injection_aims_at(&one_shot->aim, &party);
}

/* QP_ERROR_NONE for an event that leaves the queue pair as it is. */
/* NO-REASON: it only translates. */
static enum qp_error fault_for(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_QP_REQ_ERR:
		return QP_ERROR_INVALID_REQUEST;
	case IBV_EVENT_QP_ACCESS_ERR:
		return QP_ERROR_ACCESS;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_WQ_FATAL:
	case IBV_EVENT_SRQ_ERR:
		return QP_ERROR_FATAL;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_DEVICE_FATAL:
		return QP_ERROR_REPORTED;
	default:
		return QP_ERROR_NONE;
	}
}

static bool hit_qp(const struct injection *one_shot, struct qp *qp)
{
	enum ibv_event_type type = (enum ibv_event_type)one_shot->value;

	scoped_lock(&qp->lock, LOCK_QP);

	bool is_hit = qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR;

	injection_explain(one_shot);
	if (is_hit && fault_for(type)) {
		qp_fail(qp, fault_for(type));
	} else if (is_hit && !(type == IBV_EVENT_PATH_MIG && migration_move(qp))) {
		explain_leave(qp->session, qp->qpn);
		qp_raise(qp, type);
	}
	return is_hit;
}

static uint32_t hit_qps(const struct injection *one_shot, struct context *context)
{
	uint32_t hits = 0;

	list_for_each(struct qp, qp, &context->objects[RESOURCE_QP], object.node)
		if (qp->record && is_target(one_shot, context, qp->record->port, qp->qpn) &&
		    (one_shot->value == IBV_EVENT_DEVICE_FATAL ||
		     !qp->is_wq == (one_shot->value != IBV_EVENT_WQ_FATAL)) &&
		    (qp->srq || (one_shot->value != IBV_EVENT_QP_LAST_WQE_REACHED &&
				 one_shot->value != IBV_EVENT_SRQ_ERR)))
			hits += hit_qp(one_shot, qp);
	return hits;
}

/* An aim at a queue pair means its send CQ, or its SRQ. */
static bool is_queue_target(const struct injection *one_shot, const struct context *context,
			    const void *queue)
{
	const struct qp *qp = qpn_find_own(context->object.hca, one_shot->aim.qpn);

	return is_target(one_shot, context, 0,
			 qp && (qp->send_cq == queue || qp->srq == queue) ? one_shot->aim.qpn : 0);
}

static uint32_t hit_cqs(const struct injection *one_shot, struct context *context)
{
	uint32_t hits = 0;

	list_for_each(struct cq, cq, &context->objects[RESOURCE_CQ], object.node) {
		scoped_lock(&cq->lock, LOCK_CQ);
		if (!cq->overrun && is_queue_target(one_shot, context, cq)) {
			injection_explain(one_shot);
			cq->ignores_overrun = false;
			cq_fail(cq);
			hits++;
		}
	}
	return hits;
}

static uint32_t hit_srqs(const struct injection *one_shot, struct context *context)
{
	uint32_t hits = 0;

	list_for_each(struct srq, srq, &context->objects[RESOURCE_SRQ], object.node) {
		if (!is_queue_target(one_shot, context, srq))
			continue;
		srq->armed = false;
		srq->rq.record->limit = 0;
		injection_explain(one_shot);
		object_raise(&srq->object, (enum ibv_event_type)one_shot->value);
		hits++;
	}
	if (one_shot->value == IBV_EVENT_SRQ_ERR)
		hit_qps(one_shot, context);
	return hits;
}

static uint32_t hit_ports(const struct injection *one_shot, struct context *context)
{
	uint32_t hits = 0;

	for (uint32_t number = 1; number <= context_device(context)->port_count; number++) {
		if (!is_target(one_shot, context, port_id(context->device, number),
			       qpn_find_own(context->object.hca, one_shot->aim.qpn)
				       ? one_shot->aim.qpn
				       : 0))
			continue;
		injection_explain(one_shot);
		context_raise_port(context, (enum ibv_event_type)one_shot->value, number);
		hits++;
	}
	return hits;
}

static uint32_t hit_device(const struct injection *one_shot, struct context *context)
{
	if (!is_target(one_shot, context, 0, 0))
		return 0;
	context->is_dead = true;
	injection_explain(one_shot);
	context_raise_port(context, IBV_EVENT_DEVICE_FATAL, 0);
	hit_qps(one_shot, context);
	if (one_shot->kind == INJECT_REMOVE)
		context->object.hca->front->end(context);
	return 1;
}

static void hit_internal_qps(struct hca *hca, const struct injection *one_shot)
{
	for (const struct internal_objects *internal = hca->internal;
	     internal < hca->internal + MAX_DEVICES; internal++)
		if (internal->context && is_target(one_shot, internal->context, 0, 0))
			hit_qps(one_shot, internal->context);
}

static uint32_t hit(const struct injection *one_shot, struct context *context)
{
	switch (one_shot->value) {
	case IBV_EVENT_CQ_ERR:
		return hit_cqs(one_shot, context);
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return hit_srqs(one_shot, context);
	case IBV_EVENT_DEVICE_FATAL:
		return hit_device(one_shot, context);
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_GID_CHANGE:
		return hit_ports(one_shot, context);
	default:
		return hit_qps(one_shot, context);
	}
}

void one_shots_serve(struct hca *hca)
{
	struct injections *injections = &hca->session.fabric->injections;

	for (uint32_t served;
	     (served = hca->session.member->one_shots_served) != injections->one_shot_count;
	     hca->session.member->one_shots_served++) {
		struct injection_record *record = &injections->one_shots[served % ONE_SHOTS];
		struct injection one_shot = record->terms;

		/* A process that was stopped has missed those that the ring has lost. */
		if (injections->one_shot_count - served >= ONE_SHOTS)
			continue;
		hca_for_each_context(context, hca)
			record->hits += context->is_dead ? 0 : hit(&one_shot, context);
		if (one_shot.value == IBV_EVENT_DEVICE_FATAL)
			hit_internal_qps(hca, &one_shot);
		if (record->hits)
			injection_note_match(hca->session.fabric, &one_shot);
		cq_serve_doorbells(hca);
	}
}
