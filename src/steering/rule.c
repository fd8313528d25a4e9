#include "steering/rule.h"

#include "steering/rss.h"
#include "steering/rule_spec.h"

#include <stdlib.h>

static struct rule_record *record_of(const struct rule *rule)
{
	return &session.fabric->steering.rules[rule->ibv.handle];
}

static int describe(const struct qp *qp, const struct ibv_flow_attr *attr, struct rule_terms *terms,
		    struct rule_actions *actions)
{
	struct context *context = qp->object.context;

	if (qp->ibv.qp_type != frame_qp_type())
		return refuse(qp->ibv.qp_type == IBV_QPT_UD ? -EOPNOTSUPP : -EINVAL,
			      "QP %#x is %s, and rules here are for %s", qp->ibv.qp_num,
			      qp_type_name(qp->ibv.qp_type), qp_type_name(frame_qp_type()));

	int ret = context_port(context, attr->port) ? rule_spec_read(attr, terms, actions)
						    : refuse_as(-EINVAL);

	if (ret)
		return ret;
	if (actions->counters &&
	    (!object_belongs(&to_counters(actions->counters)->object, context) ||
	     !to_counters(actions->counters)->point_count))
		return refuse(-EINVAL, "the counters count nothing, or are of another context");
	terms->scope = session.subnet ? scope_of_qp(qp->source->ibv.qp_num)
				      : port_id(context->device, attr->port);
	terms->qpn = actions->drops ? 0 : qp->ibv.qp_num;
	/* A datagram that a queue pair addresses to itself is meant. */
	terms->source_qpn = session.subnet ? 0 : qp->source->ibv.qp_num;
	terms->rss = (uint16_t)(qp->rss ? qp->rss->index + 1 : 0);
	terms->counts = actions->counters;
	return 0;
}

static void count_as_user(struct rule *rule, int change)
{
	struct qp *source = rule->qp->source;

	object_count_users(&rule->qp->object, change);
	if (rule->counters)
		object_count_users(&rule->counters->object, change);
	source->rule_count += (uint32_t)change;
	qp_set_trait(source, QP_HAS_RULES, source->rule_count);
}

int rule_create(struct qp *qp, const struct ibv_flow_attr *attr, struct rule **result)
{
	struct rule_terms terms;
	struct rule_actions actions;
	int ret = object_check(&qp->object);

	if (ret || (ret = describe(qp, attr, &terms, &actions)))
		return ret;

	struct rule *rule = object_create(qp->object.context, RESOURCE_RULE, sizeof(*rule),
					  offsetof(struct rule, object));

	if (!rule)
		return refuse_as(-errno);
	ret = steering_claim(&session.fabric->steering, POOL_RULES, session.id);
	if (ret < 0) {
		object_fini(&rule->object);
		free(rule);
		return refuse(ret, "the fabric has %u rules already", MAX_RULES);
	}
	rule->ibv = (struct ibv_flow){ .context = qp->ibv.context, .handle = (uint32_t)ret };
	rule->qp = qp;
	list_init(&rule->counters_node);
	if (actions.counters) {
		rule->counters = to_counters(actions.counters);
		list_append(&rule->counters->rules, &rule->counters_node);
	}
	if (qp->rss)
		rss_serve_port(qp->rss, attr->port);
	count_as_user(rule, 1);
	steering_enforce(&session.fabric->steering, rule->ibv.handle, &terms);
	*result = rule;
	return 0;
}

int rule_destroy(struct rule *rule)
{
	if (!object_is_inherited(&rule->object)) {
		if (rule->counters) {
			rule->counters->packets += record_of(rule)->packets;
			rule->counters->bytes += record_of(rule)->bytes;
		}
		list_remove(&rule->counters_node);
		steering_release(&session.fabric->steering, POOL_RULES, rule->ibv.handle);
		count_as_user(rule, -1);
	}
	object_fini(&rule->object);
	object_free(rule, &rule->object);
	return 0;
}

int rule_counters_create(struct context *context, const struct ibv_counters_init_attr *attr,
			 struct rule_counters **result)
{
	if (attr->comp_mask)
		return refuse(-EINVAL, "comp_mask %#x is unknown", attr->comp_mask);
	*result = object_create(context, RESOURCE_COUNTERS, sizeof(**result),
				offsetof(struct rule_counters, object));
	if (!*result)
		return refuse_as(-errno);
	(*result)->ibv.context = &context->verbs.context;
	list_init(&(*result)->rules);
	return 0;
}

int rule_counters_attach(struct rule_counters *counters, const struct ibv_counter_attach_attr *attr)
{
	int ret = object_check(&counters->object);

	if (ret || (ret = object_check_unused(&counters->object)))
		return ret;
	if (attr->comp_mask || attr->counter_desc > IBV_COUNTER_BYTES)
		return refuse(-EINVAL, "a counter's description, %u, or comp_mask, %#x, is unknown",
			      attr->counter_desc, attr->comp_mask);

	void *points = reallocarray(counters->points, counters->point_count + 1, sizeof(*attr));

	if (!points)
		return refuse_memory("a counter");
	counters->points = points;
	counters->points[counters->point_count++] = *attr;
	return 0;
}

int rule_counters_read(struct rule_counters *counters, uint64_t *values, uint32_t count,
		       uint32_t flags)
{
	uint64_t sums[] = {
		[IBV_COUNTER_PACKETS] = counters->packets, [IBV_COUNTER_BYTES] = counters->bytes
	};
	int ret = object_check(&counters->object);

	if (ret || flags & ~(uint32_t)IBV_READ_COUNTERS_ATTR_PREFER_CACHED)
		return ret ? ret : refuse(-EINVAL, "flags %#x are unknown", flags);
	list_for_each(struct rule, rule, &counters->rules, counters_node) {
		sums[IBV_COUNTER_PACKETS] += record_of(rule)->packets;
		sums[IBV_COUNTER_BYTES] += record_of(rule)->bytes;
	}
	for (uint32_t i = 0; i < count; i++)
		values[i] = 0;
	for (uint32_t i = 0; i < counters->point_count; i++)
		if (counters->points[i].index < count)
			values[counters->points[i].index] += sums[counters->points[i].counter_desc];
	return 0;
}

int rule_counters_destroy(struct rule_counters *counters)
{
	int ret = object_check_unused(&counters->object);

	if (ret)
		return ret;
	object_fini(&counters->object);
	free(counters->points);
	object_free(counters, &counters->object);
	return 0;
}
