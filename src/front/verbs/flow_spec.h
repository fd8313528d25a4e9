/* Reads what a program gives ibv_create_flow. */
#pragma once

#include "abi/steering.h"

struct flow_actions {
	bool drops;
	struct ibv_counters *counters; /* or NULL */
};

/* Fills in the rank, the match, the tag and `traps`. Returns 0 or a negative errno. */
int flow_spec_read(const struct ibv_flow_attr *attr, struct rule_terms *terms,
		   struct flow_actions *actions);
