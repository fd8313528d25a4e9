/* From a topology's lines to a subnet: checking the cables, and setting every node as new. */
#include "manager/topology.h"

#include "abi/identity.h"
#include "ipc/route_counter.h"
#include "util/os.h"

#define DEFAULT_RATE ((struct link_rate){ 4, EDR })
#define VLS_0_TO_7 4
#define ARBITRATION_ENTRIES (ARBITRATION_BYTES / 2)
#define TIMEOUT_OF_A_SECOND 18

/* Bits of CapabilityMask and CapabilityMask2 that libibverbs does not name everywhere. */
enum {
	HAS_FAST_SPEEDS = 1 << 14,
	HAS_CAPABILITIES_2 = 1 << 15,
	TELLS_OF_OTHER_CHANGES = 1 << 26,
	HAS_TWO_LANES = 1 << 4,
	HAS_HDR = 1 << 5,
	HAS_NDR = 1 << 10,
	HAS_FASTER_SPEEDS = 1 << 11,
	HAS_XDR = 1 << 12,
};

/* Something that must be unique, and where it was given. */
struct claim {
	const char *name;
	uint64_t first, end;
	struct place place;
	uint32_t node;
};

struct builder {
	struct topology *topology;
	struct subnet *subnet;
	struct claim *claims;
	const struct topology_link **links; /* by port */
};

static int by_value(const void *first, const void *second)
{
	const struct claim *a = first, *b = second;

	return a->name ? strcmp(a->name, b->name) : (a->first > b->first) - (a->first < b->first);
}

static bool are_unique(struct builder *builder, size_t count, const char *what)
{
	qsort(builder->claims, count, sizeof(*builder->claims), by_value);
	for (struct claim *a = builder->claims, *b = a + 1; b < builder->claims + count; a++, b++) {
		bool is_later = b->place.line > a->place.line;

		if (a->name ? !strcmp(a->name, b->name) : b->first - a->first < a->end - a->first)
			return topology_mistake(
				builder->topology, (is_later ? b : a)->place,
				"\"%s\" has the %s of \"%s\", on line %u",
				builder->topology->nodes[(is_later ? b : a)->node].name, what,
				builder->topology->nodes[(is_later ? a : b)->node].name,
				(is_later ? a : b)->place.line);
	}
	return true;
}

/* Leaves the claims in the order of their names. */
static bool check_nodes(struct builder *builder)
{
	const struct topology *topology = builder->topology;

	for (int by_name = 0; by_name < 2; by_name++) {
		for (uint32_t i = 0; i < topology->node_count; i++) {
			const struct topology_node *node = &topology->nodes[i];

			builder->claims[i] =
				(struct claim){ by_name ? node->name : NULL, node->guid,
						node->guid + 1, node->place, i };
		}
		if (!are_unique(builder, topology->node_count, by_name ? "name" : "GUID"))
			return false;
	}
	return true;
}

static bool check_ends(struct builder *builder)
{
	const struct subnet *subnet = builder->subnet;

	for (int by_lid = 0; by_lid < 2; by_lid++) {
		size_t count = 0;

		subnet_for_each_end(end, subnet) {
			const struct subnet_port *port = subnet_port(subnet, end->port);
			const struct topology_link *link = builder->links[end->port];
			uint64_t guid = be64toh(end->guids[0]);
			struct range own = by_lid ? subnet_lids(subnet, end->port)
						  : (struct range){ guid, guid + 1 };

			if ((link || !port->number) && (own.start || !by_lid))
				builder->claims[count++] = (struct claim){
					NULL, own.start, own.end,
					link ? link->place
					     : builder->topology->nodes[port->node].place,
					port->node
				};
		}
		if (!are_unique(builder, count, by_lid ? "LID" : "port GUID"))
			return false;
	}
	return true;
}

static void set_lids(uint8_t *info, struct lid_range lids)
{
	field_put(info, PORT_LID, lids.lid);
	field_put(info, PORT_LMC, lids.lmc);
}

static void make_end(struct subnet *subnet, uint32_t index, const struct topology_node *given)
{
	struct subnet_port *port = subnet_port(subnet, index);
	struct subnet_end *end = subnet_end_at(subnet, port->end = subnet->end_end++);
	uint64_t guid =
		port->number || !given->port_guid ? given->guid + port->number : given->port_guid;

	end->port = index;
	end->guids[0] = htobe64(guid);
	end->pkeys[0] = htobe16(DEFAULT_PKEY);
	set_lids(port->info, given->lids);
	field_put(port->info, PORT_GID_PREFIX, DEFAULT_GID_PREFIX);
	field_put(port->info, PORT_CAPABILITIES,
		  IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP |
			  HAS_FAST_SPEEDS | HAS_CAPABILITIES_2 |
			  (port->number ? IBV_PORT_AUTO_MIGR_SUP | IBV_PORT_CM_SUP |
						  IBV_PORT_CAP_MASK_NOTICE_SUP |
						  IBV_PORT_CLIENT_REG_SUP | TELLS_OF_OTHER_CHANGES
					: 0));
	field_put(port->info, PORT_CAPABILITIES_2,
		  HAS_TWO_LANES | HAS_HDR | HAS_NDR | HAS_FASTER_SPEEDS | HAS_XDR);
	field_put(port->info, PORT_GUID_COUNT, GUID_TABLE_SIZE);
	field_put(port->info, PORT_SUBNET_TIMEOUT, TIMEOUT_OF_A_SECOND);
	field_put(port->info, PORT_RESPONSE_TIME, TIMEOUT_OF_A_SECOND);
}

static void make_port(struct subnet *subnet, uint32_t node, uint32_t number,
		      const struct topology_node *given)
{
	uint32_t index = subnet->port_end++;
	struct subnet_port *port = subnet_port(subnet, index);

	port->node = node;
	port->number = (uint8_t)number;
	link_rate_offer(port->info, DEFAULT_RATE);
	field_put(port->info, PORT_STATE,
		  number		     ? IBV_PORT_DOWN
		  : given->has_enhanced_port ? IBV_PORT_INIT
					     : IBV_PORT_ACTIVE);
	field_put(port->info, PORT_PHYSICAL_STATE, number ? PHYSICAL_POLLING : PHYSICAL_UP);
	field_put(port->info, PORT_DOWN_STATE, PHYSICAL_POLLING);
	field_put(port->info, PORT_MTU, IBV_MTU_4096);
	field_put(port->info, PORT_MTU_CAPABILITY, IBV_MTU_4096);
	field_put(port->info, PORT_VL_CAPABILITY, VLS_0_TO_7);
	field_put(port->info, PORT_OPERATIONAL_VLS, VLS_0_TO_7);
	field_put(port->info, PORT_LOW_ARBITRATION_COUNT, ARBITRATION_ENTRIES);
	field_put(port->info, PORT_HIGH_ARBITRATION_COUNT, ARBITRATION_ENTRIES);
	for (uint8_t vl = 0; vl < ARBITRATION_ENTRIES; vl++)
		memcpy(&port->arbitration[0][2 * (size_t)vl], (uint8_t[]){ vl, 1 }, 2);
	if (!number || given->type != NODE_SWITCH)
		make_end(subnet, index, given);
}

static uint64_t table_bytes(const struct topology_node *node)
{
	uint64_t ports = node->port_count + 1;

	return node->type == NODE_SWITCH
		       ? align_up(sizeof(struct switch_tables) + ports * ports * SL_MAP_BYTES,
				  os_page_size())
		       : 0;
}

static void make_nodes(struct subnet *subnet, const struct topology *topology, uint64_t tables)
{
	uint32_t ordinals[NODE_ROUTER + 1] = { 0 };

	subnet->port_end = subnet->end_end = 1;
	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct topology_node *given = &topology->nodes[i];
		struct subnet_node *node = &subnet->nodes[subnet->node_count++];
		bool is_switch = given->type == NODE_SWITCH;

		memcpy(node->name, given->name, sizeof(node->name));
		strncpy(node->description, given->description, sizeof(node->description));
		node->ordinal = ordinals[given->type]++;
		node->port_base = subnet->port_end - !is_switch;
		node->tables = is_switch ? tables : 0;
		tables += table_bytes(given);
		field_put(node->info, NODE_VERSIONS, 0x0101);
		field_put(node->info, NODE_TYPE, given->type);
		field_put(node->info, NODE_PORT_COUNT, given->port_count);
		field_put(node->info, NODE_SYSTEM_GUID,
			  given->system_guid ? given->system_guid : given->guid);
		field_put(node->info, NODE_GUID, given->guid);
		field_put(node->info, NODE_PKEY_COUNT, PKEY_TABLE_SIZE);
		field_put(node->info, NODE_DEVICE_ID, given->device_id);
		field_put(node->info, NODE_REVISION, HARDWARE_VERSION);
		field_put(node->info, NODE_VENDOR_ID, given->vendor_id);
		field_put(node->switch_info, SWITCH_UNICAST_COUNT, LID_MULTICAST);
		field_put(node->switch_info, SWITCH_MULTICAST_COUNT, MLID_COUNT);
		field_put(node->switch_info, SWITCH_MAPS_ALL_PORTS, 1);
		field_put(node->switch_info, SWITCH_HAS_ENHANCED_PORT, given->has_enhanced_port);
		for (uint32_t number = !is_switch; number <= given->port_count; number++)
			make_port(subnet, i, number, given);
	}
	subnet->switch_count = ordinals[NODE_SWITCH];
}

static bool plug_in(struct builder *builder, const struct topology_link *link)
{
	struct topology *topology = builder->topology;
	struct subnet *subnet = builder->subnet;
	uint32_t index = node_port(&subnet->nodes[link->node], link->number);
	struct subnet_port *port = subnet_port(subnet, index);
	const struct claim *remote = bsearch(&(struct claim){ link->remote }, builder->claims,
					     topology->node_count, sizeof(*remote), by_value);

	if (builder->links[index])
		return topology_mistake(topology, link->place,
					"port %u has a link already, on line %u", link->number,
					builder->links[index]->place.line);
	if (!remote)
		return topology_mistake(topology, link->place,
					"the link dangles: there is no node \"%s\"", link->remote);
	builder->links[index] = link;
	port->peer = node_port(&subnet->nodes[remote->node], link->remote_number);
	if (!port->peer)
		return topology_mistake(topology, link->place,
					"the link dangles: \"%s\" has no port %u", link->remote,
					link->remote_number);
	if (port->peer == index)
		return topology_mistake(topology, link->place, "port %u is linked to itself",
					link->number);
	if (port->end)
		set_lids(port->info, link->lids);
	if (port->end && link->guid)
		subnet_end(subnet, index)->guids[0] = htobe64(link->guid);
	return true;
}

/* What one end of a cable does not say, it takes from the other. */
static bool match_ends(struct builder *builder, const struct topology_link *link)
{
	struct subnet *subnet = builder->subnet;
	uint32_t index = node_port(&subnet->nodes[link->node], link->number);
	struct subnet_port *port = subnet_port(subnet, index);
	const struct topology_link *other = builder->links[port->peer];
	struct link_rate rate = link->rate;

	if (!other)
		return topology_mistake(builder->topology, link->place,
					"the link dangles: \"%s\" does not list its port %u",
					link->remote, link->remote_number);
	if (subnet_port(subnet, port->peer)->peer != index)
		return topology_mistake(
			builder->topology, link->place,
			"port %u of \"%s\" has another link, to \"%s\"[%u] on line %u",
			link->remote_number, link->remote, other->remote, other->remote_number,
			other->place.line);
	if (!rate.lanes)
		rate.lanes = other->rate.lanes ? other->rate.lanes : DEFAULT_RATE.lanes;
	if (rate.speed == LINK_SPEEDS)
		rate.speed =
			other->rate.speed < LINK_SPEEDS ? other->rate.speed : DEFAULT_RATE.speed;
	link_rate_offer(port->info, rate);
	return true;
}

static bool connect_nodes(struct builder *builder)
{
	struct topology *topology = builder->topology;

	if (!check_nodes(builder))
		return false;
	for (uint32_t i = 0; i < topology->link_count; i++)
		if (!plug_in(builder, &topology->links[i]))
			return false;
	for (uint32_t i = 0; i < topology->link_count; i++)
		if (!match_ends(builder, &topology->links[i]))
			return false;
	return check_ends(builder);
}

/* Gives the header, and where the switches' tables start. */
static uint64_t lay_out(const struct topology *topology, struct subnet *header)
{
	uint64_t ports = 1, ends = 1, tables = 0;

	for (uint32_t i = 0; i < topology->node_count; i++) {
		const struct topology_node *node = &topology->nodes[i];

		ports += node->port_count + (node->type == NODE_SWITCH);
		ends += node->type == NODE_SWITCH ? 1 : node->port_count;
		tables += table_bytes(node);
	}
	header->port_end = (uint32_t)ports;
	header->ports_at = align_up(sizeof(*header) + topology->node_count * sizeof(*header->nodes),
				    CACHE_LINE);
	header->ends_at = header->ports_at + ports * sizeof(struct subnet_port);
	header->route_counters_at =
		align_up(header->ends_at + ends * sizeof(struct subnet_end), os_page_size()) +
		tables;
	header->bytes = header->route_counters_at + sizeof(struct route_counter) *
							    ROUTE_COUNTER_BLOCKS *
							    ROUTE_COUNTERS_IN_BLOCK;
	return header->route_counters_at - tables;
}

static uint64_t fingerprint_of(const struct subnet *subnet, uint64_t bytes)
{
	uint64_t hash = 0;

	for (const uint64_t *word = (const uint64_t *)subnet; bytes; bytes -= sizeof(*word))
		hash = (hash ^ hash >> 29 ^ *word++) * 0x9e3779b97f4a7c15;
	return hash | 1;
}

static bool has_adapter(const struct topology *topology)
{
	for (uint32_t i = 0; i < topology->node_count; i++)
		if (topology->nodes[i].type == NODE_ADAPTER &&
		    topology->nodes[i].port_count <= MAX_PORTS)
			return true;
	return false;
}

bool topology_build(struct topology *topology, int *subnet_fd, uint64_t *fingerprint)
{
	struct subnet header = { 0 };
	uint64_t tables = lay_out(topology, &header);
	struct builder builder = { topology, NULL, calloc(header.port_end, sizeof(*builder.claims)),
				   calloc(header.port_end, sizeof(void *)) };
	int fd = os_create_shared("softhca-subnet", header.bytes);
	bool is_good = false;

	if (builder.claims && builder.links && fd >= 0)
		builder.subnet = subnet_map(fd);
	if (builder.subnet) {
		memcpy(builder.subnet, &header, offsetof(struct subnet, node_count));
		make_nodes(builder.subnet, topology, tables);
		is_good = connect_nodes(&builder) &&
			  (has_adapter(topology) ||
			   topology_mistake(topology, (struct place){ 0 },
					    "it has no Ca or Hca of up to %d ports", MAX_PORTS));
		*fingerprint = fingerprint_of(builder.subnet, tables);
		munmap(builder.subnet, header.bytes);
	} else {
		topology->place = (struct place){ 0 };
		snprintf(topology->error.text, sizeof(topology->error.text), "%s",
			 strerror(fd < 0 ? -fd : errno));
	}
	if (!is_good)
		os_close(&fd);
	*subnet_fd = fd;
	free(builder.claims);
	free((void *)builder.links);
	return is_good;
}
