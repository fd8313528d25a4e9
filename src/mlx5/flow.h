/* The entries of the root flow table, as rules of the adapter's. Needs the adapter lock. */
#pragma once

#include "mlx5/ethernet.h"

/* Of the manual's match parameters: outer headers, others, inner headers, and then what we lack. */
#define MATCH_BYTES 0x280

/* Returns 0, or -EOPNOTSUPP for a field that the device cannot match. */
int flow_check_mask(const uint8_t mask[MATCH_BYTES]);

struct flow_entry {
	const uint8_t *mask, *value;
	uint16_t priority;
	bool traps;
	uint32_t tag;
	struct qp *target;		 /* NULL to drop */
	struct fw_flow_counter *counter; /* or NULL */
};

struct rule_terms flow_read_terms(const struct flow_entry *entry);

/* Returns 0 or a negative errno. */
int flow_create(struct firmware *firmware, struct context *context, const struct flow_entry *entry,
		struct fw_object **result);
