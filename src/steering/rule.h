/* Flow rules, and the counters that they count in. Callers hold the adapter lock. */
#pragma once

#include "hca/qp.h"

struct rule {
	struct object object;
	uint32_t index; /* of its record */
	struct qp *qp, *source;
	struct rule_counters *counters; /* or NULL */
	struct list counters_node;
};

struct rule_counters {
	struct object object;
	struct ibv_counter_attach_attr *points;
	uint32_t point_count;
	struct list rules;
	uint64_t packets, bytes; /* of the rules that have ended */
};

/* Whether a rule of this port can lead to the queue pair. Returns 0 or a negative errno. */
int rule_check_target(const struct qp *qp, uint8_t port_number);

struct rule_spec {
	struct rule_terms terms; /* its rank, match, tag and `traps` */
	uint8_t port_number;
	bool drops;
	struct rule_counters *counters; /* or NULL */
	struct qp *underlay; /* whose datagrams it is for, or NULL for the target's own */
};

/* For a target that has passed that check. */
int rule_init(struct rule *rule, struct qp *qp, const struct rule_spec *spec);
void rule_fini(struct rule *rule);

int rule_counters_init(struct rule_counters *counters, struct context *context);
int rule_counters_attach(struct rule_counters *counters,
			 const struct ibv_counter_attach_attr *attr);
int rule_counters_read(struct rule_counters *counters, uint64_t *values, uint32_t count,
		       uint32_t flags);
void rule_counters_fini(struct rule_counters *counters);
