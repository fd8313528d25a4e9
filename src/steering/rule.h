/* Flow rules, and the counters that they count in. Callers hold the adapter lock. */
#pragma once

#include "hca/qp.h"

struct rule {
	struct ibv_flow ibv;
	struct object object;
	struct qp *qp;
	struct rule_counters *counters; /* or NULL */
	struct list counters_node;
};

struct rule_counters {
	struct ibv_counters ibv;
	struct object object;
	struct ibv_counter_attach_attr *points;
	uint32_t point_count;
	struct list rules;
	uint64_t packets, bytes; /* of the rules that have ended */
};

static inline struct rule *to_rule(struct ibv_flow *flow)
{
	return container_of(flow, struct rule, ibv);
}

static inline struct rule_counters *to_counters(struct ibv_counters *counters)
{
	return container_of(counters, struct rule_counters, ibv);
}

int rule_create(struct qp *qp, const struct ibv_flow_attr *attr, struct rule **result);
int rule_destroy(struct rule *rule);

int rule_counters_create(struct context *context, const struct ibv_counters_init_attr *attr,
			 struct rule_counters **result);
int rule_counters_attach(struct rule_counters *counters,
			 const struct ibv_counter_attach_attr *attr);
int rule_counters_read(struct rule_counters *counters, uint64_t *values, uint32_t count,
		       uint32_t flags);
int rule_counters_destroy(struct rule_counters *counters);
