/* The commands for the receive flow tables. One that fails leaves them as they were. */
#include "mlx5/ethernet.h"
#include "mlx5/rings.h"
#include "pci/commands.h"
#include "pci/flow_rules.h"

#include <stdlib.h>

/* A kernel's match parameters end sooner than a program's. */
#define GUEST_MATCH_BYTES 0x200
#define MAX_ENTRIES 4096 /* in one table */

enum {
	IN_TABLE_TYPE = FIELD(0x80, 8),
	IN_TABLE_ID = FIELD(0xa8, 24),
	IN_TABLE_MISS_ACTION = FIELD(0xc4, 4),
	IN_LEVEL = FIELD(0xc8, 8),
	IN_TABLE_MISS_ID = FIELD(0xe8, 24),
};

static struct flow_table *table_in(struct fw_object *object)
{
	return container_of(object, struct flow_table, object);
}

static int update(const struct command *command)
{
	return flow_rules_update(function_of(command->context));
}

/* Gives NULL, with the reason, unless it is of a higher level than the command's table. */
static struct fw_object *check_level(const struct command *command, struct fw_object *next)
{
	return !next || table_in(next)->level > table_in(command->object)->level
		       ? next
		       : refuse(NULL, "flow table %#x is of level %u, which is not above %u",
				next->number, table_in(next)->level,
				table_in(command->object)->level);
}

static void replace(struct fw_object **place, struct fw_object *object)
{
	flow_count_user(*place, -1);
	flow_count_user(*place = object, 1);
}

static int set_miss(struct command *command)
{
	struct fw_object *miss = NULL;

	if (field_get(command->in, IN_TABLE_MISS_ACTION) &&
	    !(miss = check_level(command,
				 FIND(command, FW_FLOW_TABLE, command->in, IN_TABLE_MISS_ID))))
		return refuse_as(-ENOENT);
	replace(&table_in(command->object)->miss, miss);
	return 0;
}

static void forget_table(struct fw_object *object)
{
	replace(&table_in(object)->miss, NULL);
}

static int create_table(struct command *command)
{
	struct flow_table *table = table_in(command->object);

	list_init(&table->entries);
	table->object.forget = forget_table;
	table->level = field_get(command->in, IN_LEVEL);
	return check_zero(command->in, IN_TABLE_TYPE) ?: set_miss(command);
}

static int modify_table(struct command *command)
{
	struct fw_object *old = table_in(command->object)->miss;
	int ret = set_miss(command) ?: update(command);

	if (ret)
		replace(&table_in(command->object)->miss, old);
	return ret;
}

static int set_root(struct command *command)
{
	enum { IN_UNDERLAY_QPN = FIELD(0xc8, 24) };
	struct function *function = function_of(command->context);
	bool connects = !field_get(command->in, IN_OP_MOD),
	     has_underlay = command->context->session->subnet;
	struct fw_qp *underlay =
		has_underlay ? FIND(command, FW_QP, command->in, IN_UNDERLAY_QPN) : NULL;
	struct fw_object *table =
		connects ? FIND(command, FW_FLOW_TABLE, command->in, IN_TABLE_ID) : NULL;
	struct flow_root *root = NULL;

	if ((connects && !table) || (has_underlay && !underlay))
		return refuse_as(-ENOENT);
	if (underlay && underlay->qp->type != IBV_QPT_UD)
		return bad_field(command->in, IN_UNDERLAY_QPN, "which is not UD");
	list_for_each(struct flow_root, each, &function->steering.roots, node)
		if (each->underlay == (underlay ? &underlay->object : NULL))
			root = each;
	if (!root) {
		if (!(root = calloc(1, sizeof(*root))))
			return refuse_memory("a root");
		replace(&root->underlay, underlay ? &underlay->object : NULL);
		list_append(&function->steering.roots, &root->node);
	}

	struct fw_object *old = root->table;

	replace(&root->table, table);

	int ret = check_zero(command->in, IN_TABLE_TYPE) ?: update(command);

	if (ret)
		replace(&root->table, old);
	if (!root->table)
		flow_root_destroy(root);
	return ret;
}

/* A root may go, and its frames are then dropped. */
static int destroy_table(struct command *command)
{
	struct list *roots = &function_of(command->context)->steering.roots;
	uint32_t count = 0;

	list_for_each(struct flow_root, root, roots, node)
		count += root->table == command->object;
	if (!count || command->object->users != count)
		return fw_destroy(command->object);
	list_for_each(struct flow_root, root, roots, node)
		if (root->table == command->object)
			flow_root_destroy(root);
	return update(command) ?: fw_destroy(command->object);
}

/* ---- Groups, which have the masks of their entries ---- */

struct flow_group {
	struct fw_object object;
	uint32_t first, last;
	uint8_t mask[MATCH_BYTES];
};

/* The adapter tells a frame with a tag from one without, and not the two kinds of tag apart. */
static void read_match(uint8_t match[MATCH_BYTES], const uint8_t *given)
{
	enum { MATCH_VLAN_TAGS = FIELD(0x90, 2), CUSTOMERS_TAG = 2 };

	memcpy(match, given, GUEST_MATCH_BYTES);
	field_put(match, MATCH_VLAN_TAGS, field_get(match, MATCH_VLAN_TAGS) ? CUSTOMERS_TAG : 0);
}

#define MASK_AT 0x40

static int create_group(struct command *command)
{
	enum { IN_START_FLOW_INDEX = FIELD(0xe0, 32), IN_END_FLOW_INDEX = FIELD(0x120, 32) };
	struct flow_group *group = container_of(command->object, struct flow_group, object);
	struct fw_object *table = FIND(command, FW_FLOW_TABLE, command->in, IN_TABLE_ID);

	if (!table)
		return refuse_as(-ENOENT);
	fw_use(&group->object, table);
	group->first = field_get(command->in, IN_START_FLOW_INDEX);
	group->last = field_get(command->in, IN_END_FLOW_INDEX);
	read_match(group->mask, command->in + MASK_AT);
	return flow_check_mask(group->mask);
}

/* ---- Entries ---- */

#define FLOW_AT 0x40
#define VALUE_AT 0x80
#define DESTINATIONS_AT 0x340
#define DESTINATION_BYTES 8

enum {
	IN_IGNORE_FLOW_LEVEL = FIELD(0xc0, 1),
	IN_FLOW_INDEX = FIELD(0x100, 32),
	FLOW_GROUP_ID = FIELD(0x20, 32),
	FLOW_FLOW_TAG = FIELD(0x48, 24),
	FLOW_ACTION = FIELD(0x70, 16),
	FLOW_DESTINATION_LIST_SIZE = FIELD(0x88, 24),
	DESTINATION_TYPE = FIELD(0x0, 8),
	DESTINATION_ID = FIELD(0x8, 24),
};

static int read_destinations(const struct command *command, struct table_entry *entry)
{
	enum { DROPS = 1 << 1, FORWARDS = 1 << 2 };
	enum { TO_TABLE = 1, TO_TIR };
	const uint8_t *flow = command->in + FLOW_AT, *at = command->in + DESTINATIONS_AT;
	uint32_t action = field_get(flow, FLOW_ACTION);
	uint32_t count = action == FORWARDS ? field_get(flow, FLOW_DESTINATION_LIST_SIZE) : 0;

	if (action != DROPS && action != FORWARDS)
		return bad_field(flow, FLOW_ACTION, "and the device can only drop or forward");
	if (count >
	    min_u64(MAX_DESTINATIONS, (command->in_length - DESTINATIONS_AT) / DESTINATION_BYTES))
		return bad_field(flow, FLOW_DESTINATION_LIST_SIZE,
				 "which is more than it lists, or than %u", MAX_DESTINATIONS);
	for (uint32_t i = 0; i < count; i++, at += DESTINATION_BYTES) {
		uint32_t type = field_get(at, DESTINATION_TYPE);

		if (type != TO_TIR && (type != TO_TABLE || count > 1))
			return bad_field(at, DESTINATION_TYPE,
					 "and an entry leads to TIRs, or to one table");

		struct fw_object *next = type == TO_TIR
						 ? FIND(command, FW_TIR, at, DESTINATION_ID)
						 : FIND(command, FW_FLOW_TABLE, at, DESTINATION_ID);

		if (type == TO_TABLE && !field_get(command->in, IN_IGNORE_FLOW_LEVEL))
			next = check_level(command, next);
		if (!(entry->destinations[i] = next))
			return refuse_as(-ENOENT);
	}
	return 0;
}

static int read_entry(const struct command *command, struct table_entry *entry)
{
	struct flow_group *group =
		FIND(command, FW_FLOW_GROUP, command->in + FLOW_AT, FLOW_GROUP_ID);
	uint8_t value[MATCH_BYTES] = { 0 };

	if (!group)
		return refuse_as(-ENOENT);
	entry->group = &group->object;
	entry->index = field_get(command->in, IN_FLOW_INDEX);
	if (group->object.used[0] != command->object || entry->index < group->first ||
	    entry->index > group->last)
		return bad_field(command->in, IN_FLOW_INDEX, "which is not in flow group %#x",
				 group->object.number);
	read_match(value, command->in + VALUE_AT);
	entry->terms = flow_read_terms(&(struct flow_entry){
		group->mask, value, .tag = field_get(command->in + FLOW_AT, FLOW_FLOW_TAG) });
	return read_destinations(command, entry);
}

/* Puts `entry`, which may be NULL, in the place of any that has the command's index. */
static int put_entry(const struct command *command, struct table_entry *entry)
{
	struct list *entries = &table_in(command->object)->entries, *next = entries;
	uint32_t index = field_get(command->in, IN_FLOW_INDEX), count = 0;
	struct table_entry *old = NULL;

	list_for_each(struct table_entry, each, entries, node) {
		old = each->index == index ? each : old;
		next = each->index > index && next == entries ? &each->node : next;
		count++;
	}
	if (!old && (!entry || count == MAX_ENTRIES))
		return entry ? refuse(-ENOMEM, "a flow table may have %u entries", MAX_ENTRIES)
			     : refuse_field(-ENOENT, command->in, IN_FLOW_INDEX,
					    "which has no entry");
	if (old)
		list_remove(&old->node);
	if (entry)
		list_append(next, &entry->node);

	int ret = update(command);

	if (ret && old)
		list_append(next, &old->node);
	else if (old)
		flow_entry_destroy(old);
	return ret;
}

static int set_entry(struct command *command)
{
	struct table_entry *entry = calloc(1, sizeof(*entry));
	int ret = entry ? read_entry(command, entry) : refuse_memory("a flow");

	if (ret) {
		free(entry);
		return ret;
	}
	list_init(&entry->node);
	flow_entry_count_users(entry, 1);
	if ((ret = put_entry(command, entry)))
		flow_entry_destroy(entry);
	return ret;
}

static int delete_entry(struct command *command)
{
	return put_entry(command, NULL);
}

/* A rule has a copy of whose frames its TIR does not get. */
static int modify_tir_and_rules(struct command *command)
{
	const struct qp *qp = &container_of(command->object, struct fw_tir, object)->qp;
	uint32_t domain = qp->transport_domain;

	return modify_tir(command) ?: domain == qp->transport_domain ? 0 : update(command);
}

const struct command_entry flow_table_commands[] = {
	{ 0x901, "MODIFY_TIR", modify_tir_and_rules, 0x110, COMMAND_MODIFY, FW_TIR },
	{ 0x92f, "SET_FLOW_TABLE_ROOT", set_root },
	{ 0x930, "CREATE_FLOW_TABLE", create_table, 0, COMMAND_CREATE, FW_FLOW_TABLE,
	  sizeof(struct flow_table) },
	{ 0x931, "DESTROY_FLOW_TABLE", destroy_table, 0, COMMAND_MODIFY, FW_FLOW_TABLE, 0,
	  IN_TABLE_ID },
	{ 0x933, "CREATE_FLOW_GROUP", create_group, MASK_AT + GUEST_MATCH_BYTES, COMMAND_CREATE,
	  FW_FLOW_GROUP, sizeof(struct flow_group) },
	{ 0x934, "DESTROY_FLOW_GROUP", NULL, 0, COMMAND_DESTROY, FW_FLOW_GROUP, 0,
	  FIELD(0xc0, 32) },
	{ 0x936, "SET_FLOW_TABLE_ENTRY", set_entry, DESTINATIONS_AT, COMMAND_MODIFY, FW_FLOW_TABLE,
	  0, IN_TABLE_ID },
	{ 0x938, "DELETE_FLOW_TABLE_ENTRY", delete_entry, 0, COMMAND_MODIFY, FW_FLOW_TABLE, 0,
	  IN_TABLE_ID },
	{ 0x93c, "MODIFY_FLOW_TABLE", modify_table, 0, COMMAND_MODIFY, FW_FLOW_TABLE, 0,
	  IN_TABLE_ID },
	{ 0 },
};
