/* Flow rules and their counters, work queues and indirection tables. */
#include "diag/lifetimes.h"
#include "diag/receives.h"
#include "front/verbs/verbs.h"
#include "steering/rss.h"
#include "steering/rule.h"

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	struct rule *rule = NULL;
	int ret = CONTROL(ibv_create_flow, to_qp(qp), rule_create(to_qp(qp), attr, &rule));

	return as_object(ret, rule);
}

static int destroy_flow(struct ibv_flow *flow)
{
	return as_errno(CONTROL(ibv_destroy_flow, to_rule(flow), rule_destroy(to_rule(flow))));
}

static struct ibv_counters *create_counters(struct ibv_context *context,
					    struct ibv_counters_init_attr *attr)
{
	struct rule_counters *counters = NULL;
	int ret = CONTROL(ibv_create_counters, to_context(context),
			  rule_counters_create(to_context(context), attr, &counters));

	return as_object(ret, counters);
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
	return as_errno(CONTROL(ibv_destroy_counters, to_counters(counters),
				rule_counters_destroy(to_counters(counters))));
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_wq_recv, to_wq(wq)->qp,
				  debugging() ? receives_post(to_wq(wq)->qp, NULL, wr, bad_wr)
					      : qp_post_recv(to_wq(wq)->qp, wr, bad_wr),
				  *bad_wr = wr));
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	struct work_queue *wq = NULL;
	int ret = CONTROL(ibv_create_wq, to_context(context),
			  work_queue_create(to_context(context), attr, &wq));

	if (!ret)
		wq->ibv.post_recv = post_wq_recv;
	return as_object(ret, wq);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return as_errno(CONTROL(ibv_modify_wq, to_wq(wq)->qp, work_queue_modify(to_wq(wq), attr)));
}

static int destroy_wq(struct ibv_wq *wq)
{
	int ret = CONTROL(ibv_destroy_wq, to_wq(wq)->qp, work_queue_destroy(to_wq(wq)));

	if (!ret)
		work_queue_free(to_wq(wq), lifetimes_may_await_events(&to_wq(wq)->qp->object));
	return as_errno(ret);
}

static struct ibv_rwq_ind_table *create_table(struct ibv_context *context,
					      struct ibv_rwq_ind_table_init_attr *attr)
{
	struct rss_table *table = NULL;
	int ret = CONTROL(ibv_create_rwq_ind_table, to_context(context),
			  rss_table_create(to_context(context), attr, &table));

	return as_object(ret, table);
}

static int destroy_table(struct ibv_rwq_ind_table *table)
{
	return as_errno(CONTROL(ibv_destroy_rwq_ind_table, to_rss_table(table),
				rss_table_destroy(to_rss_table(table))));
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
