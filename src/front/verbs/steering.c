#include "front/verbs/steering.h"

#include "diag/receives.h"
#include "front/verbs/destroy.h"
#include "front/verbs/flow_spec.h"
#include "hca/qp_state.h"

static int init_rule(struct rule *rule, struct qp *qp, const struct ibv_flow_attr *attr)
{
	struct rule_spec spec = { .port_number = attr->port };
	struct flow_actions actions;
	int ret = rule_check_target(qp, attr->port) ?: flow_spec_read(attr, &spec.terms, &actions);

	if (ret)
		return ret;
	spec.drops = actions.drops;
	spec.counters = to_counters(actions.counters);
	return rule_init(rule, qp, &spec);
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	struct rule_handle *handle;
	int ret = CREATE(ibv_create_flow, to_qp(qp), handle, rule.object,
			 init_rule(&handle->rule, to_qp(qp), attr));

	return SHOW(ret, handle, .context = qp->context, .handle = handle->rule.index);
}

static int destroy_flow(struct ibv_flow *flow)
{
	return DESTROY(ibv_destroy_flow, to_rule(flow));
}

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	struct counters_handle *handle;
	int ret = CREATE(ibv_create_counters, to_context(context), handle, counters.object,
			 attr->comp_mask
				 ? refuse_comp_mask(attr->comp_mask)
				 : rule_counters_init(&handle->counters, to_context(context)));

	return SHOW(ret, handle, .context = context);
}

static int attach_counters(struct ibv_counters *counters, struct ibv_counter_attach_attr *attr,
			   struct ibv_flow *flow)
{
	return as_errno(CONTROL(
		ibv_attach_counters_point_flow, to_counters(counters),
		flow ? refuse(-EOPNOTSUPP, "counters are bound to a rule only by ibv_create_flow")
		     : rule_counters_attach(to_counters(counters), attr)));
}

static int read_counters(struct ibv_counters *counters, uint64_t *values, uint32_t count,
			 uint32_t flags)
{
	return as_errno(CONTROL(ibv_read_counters, to_counters(counters),
				rule_counters_read(to_counters(counters), values, count, flags)));
}

static int destroy_counters(struct ibv_counters *counters)
{
	return DESTROY(ibv_destroy_counters, to_counters(counters));
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct qp *qp = &to_wq(wq)->qp;

	return as_errno(CALL_ELSE(ibv_post_wq_recv, qp,
				  debugging(qp->session) ? receives_post(qp, NULL, wr, bad_wr)
							 : qp_post_recv(qp, wr, bad_wr),
				  *bad_wr = wr));
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	struct work_queue_spec spec = {
		to_pd(attr->pd), to_cq(attr->cq), attr->max_wr, attr->max_sge,
		attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0
	};
	struct wq_handle *handle;
	int ret = CREATE(ibv_create_wq, to_context(context), handle, wq.qp.object,
			 attr->wq_type != IBV_WQT_RQ || attr->comp_mask >= IBV_WQ_INIT_ATTR_RESERVED
				 ? refuse(-EINVAL, "wq_type %u or comp_mask %#x is unknown",
					  attr->wq_type, attr->comp_mask)
				 : work_queue_init(&handle->wq, to_context(context), &spec));

	if (ret)
		return as_object(ret, NULL);
	handle->ibv = (struct ibv_wq){ .context = context,
				       .wq_context = attr->wq_context,
				       .pd = attr->pd,
				       .cq = attr->cq,
				       .wq_num = handle->wq.qp.qpn,
				       .handle = handle->wq.qp.index,
				       .post_recv = post_wq_recv,
				       .mutex = PTHREAD_MUTEX_INITIALIZER,
				       .cond = PTHREAD_COND_INITIALIZER };
	attr->max_sge = handle->wq.qp.attr.cap.max_recv_sge;
	return &handle->ibv;
}

int verbs_query_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	int ret = work_queue_query(to_wq(wq), attr);

	if (!ret)
		wq->state = attr->wq_state;
	return ret;
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	struct ibv_wq_attr after;

	return as_errno(CONTROL(ibv_modify_wq, &to_wq(wq)->qp,
				work_queue_modify(to_wq(wq), attr) ?: verbs_query_wq(wq, &after)));
}

static int destroy_wq(struct ibv_wq *wq)
{
	return DESTROY(ibv_destroy_wq, &to_wq(wq)->qp);
}

int verbs_fill_table(struct rss_table *table, struct context *context,
		     const struct ibv_rwq_ind_table_init_attr *attr)
{
	struct work_queue *queues[1 << MAX_RSS_TABLE_LOG];
	uint32_t log_size = attr->log_ind_tbl_size;

	if (attr->comp_mask || log_size > MAX_RSS_TABLE_LOG || !attr->ind_tbl)
		return refuse(-EINVAL,
			      "an indirection table needs queues, no comp_mask, and a "
			      "log_ind_tbl_size up to %u, not %u",
			      MAX_RSS_TABLE_LOG, log_size);
	for (uint32_t i = 0; i < 1U << log_size; i++)
		queues[i] = to_wq(attr->ind_tbl[i]);
	return context ? rss_table_init(table, context, log_size, queues)
		       : rss_table_modify(table, log_size, queues);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	struct table_handle *handle;
	int ret = CREATE(ibv_create_rwq_ind_table, to_context(context), handle, table.object,
			 verbs_fill_table(&handle->table, to_context(context), attr));

	return SHOW(ret, handle, context, (int)handle->table.index, (int)handle->table.index);
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
	return DESTROY(ibv_destroy_rwq_ind_table, to_table(table));
}

void verbs_add_steering_ops(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->ibv_destroy_flow = destroy_flow;
	verbs->create_counters = create_counters;
	verbs->attach_counters_point_flow = attach_counters;
	verbs->read_counters = read_counters;
	verbs->destroy_counters = destroy_counters;
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
	verbs->create_rwq_ind_table = create_table;
	verbs->destroy_rwq_ind_table = destroy_table;
}
