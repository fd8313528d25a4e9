/*
 * Multicast groups. A group's tree is its members' routes to one switch, which all have in common.
 */
#include "manager/ib/builtin.h"
#include "proto/ipoib.h"

#define LINK_LOCAL 2

/* A group that was asked for with no MGID has this one, and its MLID at the end. */
#define ASSIGNED_PREFIX 0xff12a01bffff0000

struct group {
	struct list node;
	uint8_t record[MEMBER_BYTES];
	uint8_t *states; /* enum join_state, for each end port */
};

static uint32_t mlid_of(const struct group *group)
{
	return field_get(group->record, MEMBER_MLID);
}

static void add_exit(struct subnet *subnet, uint32_t port, uint32_t mlid)
{
	const struct subnet_node *node = subnet_node_of(subnet, port);
	uint32_t number = subnet_port(subnet, port)->number;

	if (node_is_switch(node))
		subnet_tables(subnet, node)->multicast_exits[mlid - LID_MULTICAST][number / 16] |=
			htobe16((uint16_t)(1U << number % 16));
}

/* Returns the switch that a port is joined to, or NULL. */
static const struct subnet_node *switch_behind(const struct subnet *subnet, uint32_t port)
{
	uint32_t peer = subnet_port(subnet, port)->peer;

	return peer && node_is_switch(subnet_node_of(subnet, peer)) ? subnet_node_of(subnet, peer)
								    : NULL;
}

/* Returns whether the group has any members. */
static bool plant(struct subnet *subnet, const struct group *group)
{
	uint32_t mlid = mlid_of(group), root_lid = 0;
	bool has_members = false;

	for (const struct subnet_node *node = subnet->nodes;
	     node < subnet->nodes + subnet->node_count; node++)
		if (node_is_switch(node))
			memset(subnet_tables(subnet, node)->multicast_exits[mlid - LID_MULTICAST],
			       0, sizeof(*subnet_tables(subnet, node)->multicast_exits));
	subnet_for_each_end(end, subnet) {
		uint8_t state = group->states[subnet_port(subnet, end->port)->end];
		const struct subnet_node *node = state ? switch_behind(subnet, end->port) : NULL;

		has_members |= state;
		if (node && !root_lid)
			root_lid = subnet_get(subnet, node->port_base, PORT_LID);
		if (node && state & (JOIN_FULL | JOIN_LISTENER))
			add_exit(subnet, subnet_port(subnet, end->port)->peer, mlid);
		for (uint32_t hops = 0; node && hops < MAX_HOPS; hops++) {
			uint32_t exit =
				subnet_tables(subnet, node)->inverted_exits[root_lid] ^ 0xffU;
			uint32_t port = exit ? node_port(node, exit) : 0;

			if (!(node = switch_behind(subnet, port)))
				break;
			add_exit(subnet, port, mlid);
			add_exit(subnet, subnet_port(subnet, port)->peer, mlid);
		}
	}
	return has_members;
}

static struct group *find(struct management *management, const uint8_t *record)
{
	list_for_each(struct group, group, &management->groups, node)
		if (!memcmp(group->record, record, sizeof(union ibv_gid)))
			return group;
	return NULL;
}

static void destroy(struct group *group)
{
	free(group->states);
	free(group);
}

/* The list is in the order of MLIDs. */
static struct group *create(struct management *management, const uint8_t *record,
			    uint64_t components)
{
	struct list *after = management->groups.next;
	uint32_t mlid = LID_MULTICAST;

	for (; after != &management->groups &&
	       mlid_of(container_of(after, struct group, node)) == mlid;
	     after = after->next)
		mlid++;

	struct group *group = mlid < LID_MULTICAST + MLID_COUNT ? malloc(sizeof(*group)) : NULL;

	if (!group || !(group->states = calloc(management->subnet->end_end, 1))) {
		free(group);
		return NULL;
	}
	memcpy(group->record, record, MEMBER_BYTES);
	memset(group->record + MEMBER_PORT_GID, 0, sizeof(union ibv_gid));
	if (!*record) {
		field_put(group->record, FIELD(0, 64), ASSIGNED_PREFIX);
		field_put(group->record, FIELD(64, 64), mlid);
	}
	put_exactly(group->record, MEMBER_MTU,
		    components & MEMBER_HAS_MTU ? field_get(record, MEMBER_MTU) : IBV_MTU_4096);
	put_exactly(group->record, MEMBER_RATE,
		    components & MEMBER_HAS_RATE ? field_get(record, MEMBER_RATE)
						 : IBV_RATE_10_GBPS);
	put_exactly(group->record, MEMBER_LIFETIME, BUILTIN_LIFETIME);
	field_put(group->record, MEMBER_MLID, mlid);
	field_put(group->record, MEMBER_SCOPE, LINK_LOCAL);
	list_append(after, &group->node);
	return group;
}

static int change(struct management *management, struct group *group, uint32_t port,
		  uint8_t *record, uint32_t state)
{
	size_t shared = MEMBER_PORT_GID + sizeof(union ibv_gid);

	group->states[subnet_port(management->subnet, port)->end] = (uint8_t)state;
	memcpy(record, group->record, sizeof(union ibv_gid));
	memcpy(record + shared, group->record + shared, MEMBER_BYTES - shared);
	field_put(record, MEMBER_JOIN_STATE, state);
	if (!plant(management->subnet, group)) {
		list_remove(&group->node);
		destroy(group);
	}
	return 0;
}

/* Linux gives no terms for IPoIB's broadcast group, as opensm has made that beforehand. */
static bool is_guests_broadcast(const struct management *management, uint32_t port,
				const uint8_t *record)
{
	union ibv_gid broadcast = ipoib_group(gid_from_ipv4(INADDR_BROADCAST),
					      (uint16_t)field_get(record, MEMBER_PKEY));

	return port_has_guest(management->fabric,
			      subnet_end(management->subnet, port)->adapter_port) &&
	       !memcmp(record, &broadcast, sizeof(broadcast));
}

int builtin_join(struct management *management, uint32_t port, uint8_t *record, uint64_t components)
{
	uint32_t state = field_get(record, MEMBER_JOIN_STATE);
	struct group *group = find(management, record);

	if (!state || (*record && *record != 0xff) ||
	    (group && components & MEMBER_HAS_QKEY &&
	     field_get(record, MEMBER_QKEY) != field_get(group->record, MEMBER_QKEY)))
		return STATUS_SA_INVALID;
	if (!group && !(components & MEMBER_HAS_QKEY) &&
	    is_guests_broadcast(management, port, record)) {
		field_put(record, MEMBER_QKEY, IPOIB_QKEY);
		components |= MEMBER_HAS_QKEY;
	}
	if (!group && !(components & MEMBER_HAS_QKEY && components & MEMBER_HAS_PKEY))
		return STATUS_SA_TOO_FEW_COMPONENTS;
	if (!group && !(group = create(management, record, components)))
		return STATUS_SA_NO_RESOURCES;
	return change(management, group, port, record,
		      group->states[subnet_port(management->subnet, port)->end] | state);
}

int builtin_leave(struct management *management, uint32_t port, uint8_t *record)
{
	uint32_t leaves = field_get(record, MEMBER_JOIN_STATE);
	struct group *group = find(management, record);
	uint32_t state = group ? group->states[subnet_port(management->subnet, port)->end] : 0;

	return state & leaves ? change(management, group, port, record, state & ~leaves)
			      : STATUS_SA_INVALID;
}

void builtin_leave_all(struct management *management, uint32_t port)
{
	list_for_each(struct group, group, &management->groups, node) {
		uint8_t answer[MEMBER_BYTES] = { 0 };

		if (group->states[subnet_port(management->subnet, port)->end])
			change(management, group, port, answer, 0);
	}
}

void builtin_forget_groups(struct management *management)
{
	list_for_each(struct group, group, &management->groups, node)
		destroy(group);
	list_init(&management->groups);
}

const uint8_t *builtin_next_group(const struct management *management, const uint8_t *record)
{
	const struct list *next = record ? container_of(record, struct group, record)->node.next
					 : management->groups.next;

	return next == &management->groups ? NULL : container_of(next, struct group, node)->record;
}
