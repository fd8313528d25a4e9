#include "steering/work_queue.h"

#include "hca/qp_modify.h"
#include "hca/qp_setup.h"
#include "ipc/traffic.h"

static uint32_t known_flags(const struct session *session)
{
	return session->subnet ? 0 : IBV_WQ_FLAGS_CVLAN_STRIPPING;
}

static int check_flags(const struct session *session, uint32_t flags)
{
	uint32_t unknown = flags & ~known_flags(session);

	return unknown ? refuse(-EOPNOTSUPP, "a work queue cannot have flags %#x", unknown) : 0;
}

int work_queue_init(struct work_queue *wq, struct context *context,
		    const struct work_queue_spec *spec)
{
	int ret = context_enter(context) ?: check_flags(context->session, spec->flags);

	if (ret ||
	    (ret = qp_init(&wq->qp, context,
			   &(struct qp_spec){ frame_qp_type(context->session), &qp_sends_nothing,
					      spec->pd, spec->cq, spec->cq,
					      .cap = { 0, spec->max_wr, 0, spec->max_sge } })))
		return ret;
	wq->port_number = 1;
	wq->qp.is_wq = true;
	qp_set_trait(&wq->qp, QP_IS_WQ, true);
	qp_set_trait(&wq->qp, QP_STRIPS_VLAN, spec->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING);
	return 0;
}

int work_queue_query(struct work_queue *wq, struct ibv_wq_attr *attr)
{
	struct ibv_qp_attr body;
	int ret = qp_query(&wq->qp, &body);

	if (ret)
		return ret;

	enum ibv_wq_state state = body.qp_state == IBV_QPS_RESET ? IBV_WQS_RESET
				  : body.qp_state == IBV_QPS_ERR ? IBV_WQS_ERR
								 : IBV_WQS_RDY;

	*attr = (struct ibv_wq_attr){
		IBV_WQ_ATTR_STATE | IBV_WQ_ATTR_CURR_STATE | IBV_WQ_ATTR_FLAGS, state, state,
		wq->qp.record->traits & QP_STRIPS_VLAN ? IBV_WQ_FLAGS_CVLAN_STRIPPING : 0,
		known_flags(wq->qp.session)
	};
	return 0;
}

static int enter(struct work_queue *wq, enum ibv_wq_state from, enum ibv_wq_state to)
{
	static const char *const names[] = { "RESET", "RDY", "ERR", "an unknown state" };
	struct ibv_qp_attr attr = { to == IBV_WQS_ERR ? IBV_QPS_ERR : IBV_QPS_RESET };

	if (to == from)
		return 0;
	if (to != IBV_WQS_RESET && (to != from + 1 || to > IBV_WQS_ERR))
		return refuse(-EINVAL, "WQ %#x cannot go from %s to %s", wq->qp.qpn, names[from],
			      names[min_u64(to, IBV_WQS_UNKNOWN)]);
	return to == IBV_WQS_RDY ? qp_start(&wq->qp, wq->port_number, IBV_QPS_RTR)
				 : qp_modify(&wq->qp, &attr, IBV_QP_STATE);
}

int work_queue_modify(struct work_queue *wq, const struct ibv_wq_attr *attr)
{
	uint32_t flags_mask = attr->attr_mask & IBV_WQ_ATTR_FLAGS ? attr->flags_mask : 0;
	struct ibv_wq_attr now;
	int ret = work_queue_query(wq, &now);

	if (ret || (ret = check_flags(wq->qp.session, attr->flags & flags_mask)))
		return ret;
	if (attr->attr_mask >= IBV_WQ_ATTR_RESERVED)
		return refuse(-EINVAL, "attr_mask %#x has unknown bits", attr->attr_mask);
	if (attr->attr_mask & IBV_WQ_ATTR_CURR_STATE && attr->curr_wq_state != now.wq_state)
		return refuse(-EINVAL, "curr_wq_state is %u, but WQ %#x is in %u",
			      attr->curr_wq_state, wq->qp.qpn, now.wq_state);
	if (attr->attr_mask & IBV_WQ_ATTR_STATE && (ret = enter(wq, now.wq_state, attr->wq_state)))
		return ret;
	if (flags_mask & IBV_WQ_FLAGS_CVLAN_STRIPPING)
		qp_set_trait(&wq->qp, QP_STRIPS_VLAN, attr->flags & IBV_WQ_FLAGS_CVLAN_STRIPPING);
	return 0;
}

void work_queue_serve_port(struct work_queue *wq, uint8_t port_number)
{
	struct qp_record *record = wq->qp.record;

	wq->port_number = port_number;
	if (!record->port || port_id_number(record->port) == port_number)
		return;
	scoped_lock(&wq->qp.recv_cq->lock, LOCK_CQ); /* under which it counts */
	traffic_retire(wq->qp.session->fabric, record);
	record->port = port_id(record->device, port_number);
}
