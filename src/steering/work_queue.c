#include "steering/work_queue.h"

#include "ipc/traffic.h"
#include "util/tokens.h"

#include <stdlib.h>

static int check_flags(uint32_t flags)
{
	uint32_t unknown = flags & ~(session.subnet ? 0U : IBV_WQ_FLAGS_CVLAN_STRIPPING);

	return unknown ? refuse(-EOPNOTSUPP, "a work queue cannot have flags %#x", unknown) : 0;
}

int work_queue_create(struct context *context, struct ibv_wq_init_attr *attr,
		      struct work_queue **result)
{
	uint32_t flags = attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0;
	int ret = context_enter(context);

	if (ret || (ret = check_flags(flags)))
		return ret;
	if (attr->wq_type != IBV_WQT_RQ || attr->comp_mask >= IBV_WQ_INIT_ATTR_RESERVED)
		return refuse(-EINVAL, "wq_type %u or comp_mask %#x is unknown", attr->wq_type,
			      attr->comp_mask);

	struct ibv_qp_init_attr_ex body = { .send_cq = attr->cq,
					    .recv_cq = attr->cq,
					    .cap = { 0, attr->max_wr, 0, attr->max_sge },
					    .qp_type = frame_qp_type(),
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = attr->pd };
	struct work_queue *wq = calloc(1, sizeof(*wq));

	ret = wq ? qp_create(context, &body, &qp_sends_nothing, &wq->qp)
		 : refuse_memory("a work queue");
	if (ret) {
		free(wq);
		return ret;
	}
	wq->ibv = (struct ibv_wq){ .context = &context->verbs.context,
				   .wq_context = attr->wq_context,
				   .pd = attr->pd,
				   .cq = attr->cq,
				   .wq_num = wq->qp->ibv.qp_num,
				   .handle = wq->qp->ibv.handle,
				   .mutex = PTHREAD_MUTEX_INITIALIZER,
				   .cond = PTHREAD_COND_INITIALIZER };
	wq->port_number = 1;
	wq->qp->wq = &wq->ibv;
	qp_set_trait(wq->qp, QP_IS_WQ, true);
	qp_set_trait(wq->qp, QP_STRIPS_VLAN, flags & IBV_WQ_FLAGS_CVLAN_STRIPPING);
	attr->max_sge = body.cap.max_recv_sge;
	*result = wq;
	return 0;
}

int work_queue_query(struct work_queue *wq, struct ibv_wq_attr *attr)
{
	struct ibv_qp_attr body;
	int ret = qp_query(wq->qp, &body, NULL);

	if (ret)
		return ret;
	wq->ibv.state = body.qp_state == IBV_QPS_RESET ? IBV_WQS_RESET
			: body.qp_state == IBV_QPS_ERR ? IBV_WQS_ERR
						       : IBV_WQS_RDY;
	*attr = (struct ibv_wq_attr){
		IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE | IBV_WQ_ATTR_FLAGS, wq->ibv.state,
		wq->ibv.state,
		wq->qp->record->traits & QP_STRIPS_VLAN ? IBV_WQ_FLAGS_CVLAN_STRIPPING : 0,
		session.subnet ? 0 : IBV_WQ_FLAGS_CVLAN_STRIPPING
	};
	return 0;
}

static int enter(struct work_queue *wq, enum ibv_wq_state state)
{
	static const char *const names[] = { "RESET", "RDY", "ERR", "an unknown state" };
	struct ibv_qp_attr attr = { state == IBV_WQS_ERR ? IBV_QPS_ERR : IBV_QPS_RESET };

	if (state == wq->ibv.state)
		return 0;
	if (state != IBV_WQS_RESET && (state != wq->ibv.state + 1 || state > IBV_WQS_ERR))
		return refuse(-EINVAL, "WQ %#x cannot go from %s to %s", wq->ibv.wq_num,
			      names[wq->ibv.state], names[min_u64(state, IBV_WQS_UNKNOWN)]);

	int ret = state == IBV_WQS_RDY ? qp_start(wq->qp, wq->port_number, IBV_QPS_RTR)
				       : qp_modify(wq->qp, &attr, IBV_QP_STATE);

	wq->ibv.state = ret ? wq->ibv.state : state;
	return ret;
}

int work_queue_modify(struct work_queue *wq, const struct ibv_wq_attr *attr)
{
	uint32_t flags_mask = attr->attr_mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	struct ibv_wq_attr now;
	int ret = work_queue_query(wq, &now);

	if (ret || (ret = check_flags(attr->flags & flags_mask)))
		return ret;
	if (attr->attr_mask >= IBV_WQ_ATTR_RESERVED)
		return refuse(-EINVAL, "attr_mask %#x has unknown bits", attr->attr_mask);
	if (attr->attr_mask & IBV_WQ_ATTR_CURR_STATE && attr->curr_wq_state != now.wq_state)
		return refuse(-EINVAL, "curr_wq_state is %u, but WQ %#x is in %u",
			      attr->curr_wq_state, wq->ibv.wq_num, now.wq_state);
	if (attr->attr_mask & IBV_WQ_ATTR_STATE && (ret = enter(wq, attr->wq_state)))
		return ret;
	if (flags_mask & IBV_WQ_FLAGS_CVLAN_STRIPPING)
		qp_set_trait(wq->qp, QP_STRIPS_VLAN, attr->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING);
	return 0;
}

void work_queue_serve_port(struct work_queue *wq, uint8_t port_number)
{
	struct qp_record *record = wq->qp->record;

	wq->port_number = port_number;
	if (!record->port || port_id_number(record->port) == port_number)
		return;
	lock_acquire(&wq->qp->recv_cq->lock, LOCK_CQ); /* under which it counts */
	traffic_retire(session.fabric, record);
	record->port = port_id(record->device, port_number);
	lock_release(&wq->qp->recv_cq->lock, LOCK_CQ);
}

int work_queue_destroy(struct work_queue *wq)
{
	return qp_destroy(wq->qp);
}

void work_queue_free(struct work_queue *wq, bool wait)
{
	if (wait && !object_is_inherited(&wq->qp->object))
		tokens_await_acknowledgement(&wq->ibv.mutex, &wq->ibv.cond,
					     &wq->ibv.events_completed,
					     wq->qp->object.async_handed);
	qp_free(wq->qp, false);
	object_free(wq, NULL);
}
