/*
 * A guest's flow tables, as rules of the adapter's. Tables lead to further tables, and rules do
 * not, so there is one rule for each way from a root to a TIR.
 */
#pragma once

#include "mlx5/flow.h"
#include "pci/state.h"

#define MAX_FLOW_LEVEL 255
#define MAX_DESTINATIONS 16
#define MAX_GUEST_RULES 8192

/* It leads to tables of a higher level, except by an entry that was told to ignore levels. */
struct flow_table {
	struct fw_object object;
	uint32_t level;
	struct fw_object *miss; /* NULL to drop */
	struct list entries;	/* by their index */
};

/* Each of these counts as a user of the objects that it names. */
struct table_entry {
	struct list node;
	struct fw_object *group;
	uint32_t index;
	struct rule_terms terms; /* its match and its tag */
	struct fw_object
		*destinations[MAX_DESTINATIONS + 1]; /* TIRs, or one table; NULL ends them */
};

struct flow_root {
	struct list node;
	struct fw_object *table;    /* NULL only while it is being disconnected */
	struct fw_object *underlay; /* NULL on Ethernet */
};

static inline void flow_count_user(struct fw_object *object, int change)
{
	if (object)
		object->users += (uint32_t)change;
}

void flow_entry_count_users(const struct table_entry *entry, int change);
void flow_entry_destroy(struct table_entry *entry);
void flow_root_destroy(struct flow_root *root);

/* These return 0 or a negative errno. After the second's, the rules are as they were. */
int flow_rules_init(struct function *function);
int flow_rules_update(struct function *function);

/* Ends the rules, the roots and every entry. */
void flow_rules_clear(struct function *function);
