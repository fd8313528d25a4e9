#include "pci/flow_rules.h"

#include "hca/internal.h"
#include "hca/qp_setup.h"
#include "mlx5/ethernet.h"
#include "mlx5/rings.h"

#include <stdlib.h>

/* Entries that contradict each other make no rule, so the search has a limit of its own. */
#define MAX_STEPS (1U << 18)

void flow_entry_count_users(const struct table_entry *entry, int change)
{
	flow_count_user(entry->group, change);
	for (struct fw_object *const *each = entry->destinations; *each; each++)
		flow_count_user(*each, change);
}

void flow_entry_destroy(struct table_entry *entry)
{
	flow_entry_count_users(entry, -1);
	list_remove(&entry->node);
	free(entry);
}

void flow_root_destroy(struct flow_root *root)
{
	flow_count_user(root->table, -1);
	flow_count_user(root->underlay, -1);
	list_remove(&root->node);
	free(root);
}

struct walk {
	struct function *function;
	struct qp *underlay;
	struct rule *rules; /* NULL while they are only counted */
	uint32_t count, steps;
};

/* `tir` is NULL for a rule that drops. */
static int add_rule(struct walk *walk, struct rule_terms terms, struct fw_object *tir, bool is_last)
{
	struct qp *target =
		tir ? &container_of(tir, struct fw_tir, object)->qp : walk->function->steering.sink;

	if (walk->count == MAX_GUEST_RULES)
		return refuse(-ENOMEM, "the flow tables would come to more than %u rules",
			      MAX_GUEST_RULES);
	terms.rank = 1 + walk->function->steering.first_rank + walk->count;
	terms.traps = is_last;

	/* IPoIB's partitions share their receive queues, and are told apart by this. */
	terms.tag = walk->underlay ? walk->underlay->qpn : terms.tag;

	int ret = walk->rules ? rule_init(&walk->rules[walk->count], target,
					  &(struct rule_spec){ terms, ETHERNET_PORT, !tir,
							       .underlay = walk->underlay })
			      : 0;

	walk->count += !ret;
	return ret;
}

/* Returns false if no frame can match both. */
static bool narrow(struct rule_terms *terms, const struct rule_terms *more)
{
	for (unsigned i = 0; i < KEY_WORDS; i++) {
		if ((terms->value.words[i] ^ more->value.words[i]) & terms->mask.words[i] &
		    more->mask.words[i])
			return false;
		terms->value.words[i] |= more->value.words[i];
		terms->mask.words[i] |= more->mask.words[i];
	}
	terms->tag = more->tag ?: terms->tag;
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): `depth` has a limit */
static int walk_from(struct walk *walk, struct fw_object *object, const struct rule_terms *terms,
		     bool is_last, unsigned depth)
{
	if (!object || object->kind == FW_TIR)
		return add_rule(walk, *terms, object, is_last);
	if (depth > MAX_FLOW_LEVEL)
		return refuse(-EINVAL,
			      "the flow tables lead in a circle, or through more than %u tables",
			      depth);

	struct flow_table *table = container_of(object, struct flow_table, object);

	list_for_each(struct table_entry, entry, &table->entries, node) {
		struct rule_terms both = *terms;
		struct fw_object **next = entry->destinations;
		int ret = 0;

		if (++walk->steps > MAX_STEPS)
			return refuse(-ENOMEM,
				      "the flow tables have more than %u ways through them",
				      MAX_STEPS);
		if (!narrow(&both, &entry->terms))
			continue;
		do
			ret = walk_from(walk, *next, &both, !*next || !next[1], depth + 1);
		while (!ret && *next && *++next);
		if (ret)
			return ret;
	}
	return walk_from(walk, table->miss, terms, true, depth + 1);
}

static int walk_roots(struct walk *walk)
{
	int ret = 0;

	walk->count = walk->steps = 0;
	list_for_each(struct flow_root, root, &walk->function->steering.roots, node) {
		walk->underlay = root->underlay
					 ? container_of(root->underlay, struct fw_qp, object)->qp
					 : NULL;
		if (!ret && root->table)
			ret = walk_from(walk, root->table, &(struct rule_terms){ 0 }, true, 0);
	}
	return ret;
}

/* From the last, so that those which remain still mean what they did. */
static void end_rules(struct rule *rules, uint32_t count)
{
	while (count--)
		rule_fini(&rules[count]);
	free(rules);
}

int flow_rules_init(struct function *function)
{
	struct context *context = &function->context;
	struct cq *cq = internal_cq(context->object.hca, context->device);

	list_init(&function->steering.roots);
	return qp_create_hidden(context,
				&(struct qp_spec){ frame_qp_type(context->session),
						   &qp_sends_nothing, &function->guest.pd, cq, cq },
				&function->steering.sink);
}

/* The new rules come into force behind the old, so that no frame meets neither. */
int flow_rules_update(struct function *function)
{
	struct walk walk = { function };
	int ret = walk_roots(&walk);

	if (ret)
		return ret;
	if (!(walk.rules = calloc(walk.count + 1, sizeof(*walk.rules))))
		return refuse_memory("the flow tables' rules");
	function->steering.first_rank =
		(function->steering.first_rank + MAX_GUEST_RULES) % (1U << 31);
	if ((ret = walk_roots(&walk))) {
		end_rules(walk.rules, walk.count);
		return ret;
	}
	end_rules(function->steering.rules, function->steering.count);
	function->steering.rules = walk.rules;
	function->steering.count = walk.count;
	return 0;
}

void flow_rules_clear(struct function *function)
{
	end_rules(function->steering.rules, function->steering.count);
	function->steering.rules = NULL;
	function->steering.count = 0;
	list_for_each(struct flow_root, root, &function->steering.roots, node)
		flow_root_destroy(root);
	table_for_each(struct fw_object, object, &function->firmware.objects)
		if (object->kind == FW_FLOW_TABLE)
			list_for_each(struct table_entry, entry,
				      &container_of(object, struct flow_table, object)->entries,
				      node)
				flow_entry_destroy(entry);
}
