#include "steering/rule.h"

#include "steering/rss.h"

static struct steering *steering_of(const struct rule *rule)
{
	return &rule->qp->session->fabric->steering;
}

static struct rule_record *record_of(const struct rule *rule)
{
	return &steering_of(rule)->rules[rule->index];
}

int rule_check_target(const struct qp *qp, uint8_t port_number)
{
	int ret = object_check(&qp->object);

	if (ret)
		return ret;
	if (qp->type != frame_qp_type(qp->session))
		return refuse(qp->type == IBV_QPT_UD ? -EOPNOTSUPP : -EINVAL,
			      "QP %#x is %s, and rules here are for %s", qp->qpn,
			      qp_type_name(qp->type), qp_type_name(frame_qp_type(qp->session)));
	return context_port(qp->object.context, port_number) ? 0 : refuse_as(-EINVAL);
}

static struct rule_terms complete_terms(const struct qp *qp, const struct qp *source,
					const struct rule_spec *spec)
{
	struct rule_terms terms = spec->terms;

	terms.scope = qp->session->subnet ? scope_of_qp(source->qpn)
					  : port_id(qp->object.context->device, spec->port_number);
	terms.qpn = spec->drops ? 0 : qp->qpn;
	/* A datagram that a queue pair addresses to itself is meant. */
	terms.loop_group = qp->session->subnet ? 0 : qp_loop_group(qp);
	terms.rss = (uint16_t)(qp->rss ? qp->rss->index + 1 : 0);
	terms.counts = spec->counters;
	return terms;
}

static void count_as_user(struct rule *rule, int change)
{
	struct qp *source = rule->source;

	object_count_users(&rule->qp->object, change);
	if (rule->counters)
		object_count_users(&rule->counters->object, change);
	source->rule_count += (uint32_t)change;
	qp_set_trait(source, QP_HAS_RULES, source->rule_count);
}

int rule_init(struct rule *rule, struct qp *qp, const struct rule_spec *spec)
{
	struct qp *source = spec->underlay ?: qp->source;
	struct rule_terms terms = complete_terms(qp, source, spec);

	if (spec->counters && (!object_belongs(&spec->counters->object, qp->object.context) ||
			       !spec->counters->point_count))
		return refuse(-EINVAL, "the counters count nothing, or are of another context");

	int ret = object_init(&rule->object, qp->object.context, RESOURCE_RULE);

	if (ret)
		return ret;
	rule->qp = qp;
	rule->source = source;
	ret = steering_claim(steering_of(rule), POOL_RULES, qp->session->id);
	if (ret < 0) {
		object_fini(&rule->object);
		return refuse(ret, "the fabric has %u rules already", MAX_RULES);
	}
	rule->index = (uint32_t)ret;
	list_init(&rule->counters_node);
	if ((rule->counters = spec->counters))
		list_append(&rule->counters->rules, &rule->counters_node);
	if (qp->rss)
		rss_serve_port(qp->rss, spec->port_number);
	count_as_user(rule, 1);
	steering_enforce(steering_of(rule), rule->index, &terms);
	return 0;
}

void rule_fini(struct rule *rule)
{
	if (rule->counters) {
		rule->counters->packets += record_of(rule)->packets;
		rule->counters->bytes += record_of(rule)->bytes;
	}
	list_remove(&rule->counters_node);
	steering_release(steering_of(rule), POOL_RULES, rule->index);
	count_as_user(rule, -1);
	object_fini(&rule->object);
}

int rule_counters_init(struct rule_counters *counters, struct context *context)
{
	list_init(&counters->rules);
	return object_init(&counters->object, context, RESOURCE_COUNTERS);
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
		return ret ?: refuse(-EINVAL, "flags %#x are unknown", flags);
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

void rule_counters_fini(struct rule_counters *counters)
{
	object_fini(&counters->object);
	free(counters->points);
}
