#include "abi/trace.h"

static const uint8_t default_sl_map[SL_MAP_BYTES] = {
	0x01, 0x23, 0x45, 0x67, 0x01, 0x23, 0x45, 0x67
};

static uint8_t *sl_map_changes(const struct subnet *subnet, uint32_t exit_port, uint32_t entry)
{
	const struct subnet_node *node = subnet_node_of(subnet, exit_port);

	if (!node_is_switch(node))
		return subnet_end(subnet, exit_port)->sl_map;
	return subnet_tables(subnet, node)
		->sl_map_changes[entry * (node_port_count(node) + 1) + exit_port - node->port_base];
}

void sl_map_get(const struct subnet *subnet, uint32_t exit_port, uint32_t entry_number,
		uint8_t map[SL_MAP_BYTES])
{
	memcpy(map, default_sl_map, SL_MAP_BYTES);
	for (size_t i = 0; subnet_node_of(subnet, exit_port)->has_sl_maps && i < SL_MAP_BYTES; i++)
		map[i] ^= sl_map_changes(subnet, exit_port, entry_number)[i];
}

void sl_map_set(struct subnet *subnet, uint32_t exit_port, uint32_t entry_number,
		const uint8_t map[SL_MAP_BYTES])
{
	subnet_node_of(subnet, exit_port)->has_sl_maps = true;
	for (size_t i = 0; i < SL_MAP_BYTES; i++)
		sl_map_changes(subnet, exit_port, entry_number)[i] = map[i] ^ default_sl_map[i];
}

void trace_begin(struct trace *trace, uint32_t from)
{
	trace->trail.from = trace->entry = from;
	trace->trail.hops = 0;
	trace->end = trace->blamed = 0;
	trace->why = NULL;
}

static bool lose(struct trace *trace, const char *why, uint32_t blamed, enum port_counter error)
{
	trace->end = 0;
	trace->why = why;
	trace->blamed = blamed;
	trace->error = error;
	return false;
}

/* Returns NULL if a packet that came in by `entry` can leave by `port`, else why not. */
static const char *obstacle(const struct subnet *subnet, uint32_t entry, uint32_t port, uint32_t sl)
{
	uint32_t peer = subnet_port(subnet, port)->peer;
	uint8_t map[SL_MAP_BYTES];

	if (!peer || subnet_get(subnet, port, PORT_STATE) < IBV_PORT_INIT)
		return "a link on the way is down";
	if (sl == SL_MANAGEMENT)
		return NULL;
	if (subnet_get(subnet, port, PORT_STATE) != IBV_PORT_ACTIVE ||
	    subnet_get(subnet, peer, PORT_STATE) < IBV_PORT_ARMED)
		return "a port on the way is not active";
	sl_map_get(subnet, port, subnet_port(subnet, entry)->number, map);
	return field_get(map, FIELD(4 * (sl % SERVICE_LEVELS), 4)) == VL_MANAGEMENT
		       ? "a port on the way maps its SL to VL 15"
		       : NULL;
}

bool trace_step(const struct subnet *subnet, struct trace *trace, uint32_t exit, uint32_t sl)
{
	const struct subnet_node *node = subnet_node_of(subnet, trace->entry);
	uint32_t port = exit ? node_port(node, exit) : 0;
	const char *why;

	if (!node_is_switch(node) && (trace->trail.hops || port != trace->entry))
		return lose(trace, "its route leads to another adapter", 0, 0);
	if (!port)
		return lose(trace, "a switch on the way has no route to its LID", trace->entry,
			    PORT_RELAY_ERRORS);
	if (trace->trail.hops == MAX_HOPS)
		return lose(trace, "its route is a loop", port, PORT_DISCARDS);
	if ((why = obstacle(subnet, trace->entry, port, sl)))
		return lose(trace, why, port, PORT_DISCARDS);
	trace->trail.exits[trace->trail.hops++] = (uint8_t)exit;
	trace->entry = subnet_port(subnet, port)->peer;
	return true;
}

bool trace_to_lid(const struct subnet *subnet, struct trace *trace, uint32_t dlid, uint32_t sl)
{
	for (;;) {
		const struct subnet_node *node = subnet_node_of(subnet, trace->entry);
		uint32_t end = node_is_switch(node) ? node->port_base : trace->entry;
		uint32_t exit = subnet_port(subnet, trace->entry)->number;
		bool is_own = subnet_has_lid(subnet, end, dlid);

		if (node_is_switch(node))
			exit = dlid <= field_get(node->switch_info, SWITCH_TOP_LID) &&
					       dlid < LID_MULTICAST
				       ? subnet_tables(subnet, node)->inverted_exits[dlid] ^ 0xffU
				       : 0xff;
		if (is_own && (!node_is_switch(node) || !exit || !trace->trail.hops)) {
			trace->end = end;
			return true;
		}
		if (!trace_step(subnet, trace, exit, sl))
			return false;
	}
}

static void count_link(struct subnet *subnet, uint32_t port, uint64_t bytes, uint64_t packets,
		       enum port_counter kind)
{
	/* Each counter of what comes in follows that of what goes out. */
	for (uint32_t in = 0; in < 2; in++, port = subnet_port(subnet, port)->peer) {
		_Atomic uint64_t *counters = subnet_port(subnet, port)->counters + in;

		counters[PORT_BYTES_OUT] += bytes;
		counters[PORT_PACKETS_OUT] += packets;
		counters[kind] += packets;
	}
}

/* The port by which a hop leaves, given the last hop's. A trail that is being rewritten gives 0. */
static uint32_t next_exit(const struct subnet *subnet, const struct trail *trail, uint32_t hop,
			  uint32_t last)
{
	uint32_t at = hop ? subnet_port(subnet, last)->peer : trail->from;

	return at && at < subnet->port_end && hop < trail->hops && hop < MAX_HOPS
		       ? node_port(subnet_node_of(subnet, at), trail->exits[hop])
		       : 0;
}

void trail_count(struct subnet *subnet, const struct trail *trail, uint64_t bytes, uint64_t packets)
{
	for (uint32_t hop = 0, port = 0; (port = next_exit(subnet, trail, hop, port)); hop++)
		count_link(subnet, port, bytes, packets, PORT_UNICASTS_OUT);
}

void trace_count(struct subnet *subnet, const struct trace *trace, uint64_t bytes)
{
	trail_count(subnet, &trace->trail, bytes, 1);
	if (trace->blamed)
		subnet_port(subnet, trace->blamed)->counters[trace->error]++;
}

void trail_measure(const struct subnet *subnet, const struct trail *trail, uint32_t *mtu,
		   uint32_t *mbps)
{
	*mtu = IBV_MTU_4096;
	*mbps = UINT32_MAX;
	for (uint32_t hop = 0, port = trail->hops ? next_exit(subnet, trail, 0, 0) : trail->from;
	     port; port = next_exit(subnet, trail, ++hop, port)) {
		const uint8_t *info = subnet_port(subnet, port)->info;

		*mtu = (uint32_t)min_u64(*mtu, field_get(info, PORT_MTU));
		*mbps = (uint32_t)min_u64(*mbps, link_rate_mbps(link_rate_of(info)));
	}
}

struct flood {
	struct subnet *subnet;
	uint32_t mlid, sl;
	uint32_t links_left; /* since tables with a loop would make a storm */
	const uint32_t *bytes;
	struct port_set *reached;
};

static void reach(struct flood *flood, uint32_t port)
{
	uint16_t id = subnet_end(flood->subnet, port)->adapter_port;

	flood->reached->words[id / 64 % ARRAY_SIZE(flood->reached->words)] |= 1ULL << id % 64;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_HOPS deep */
static void spread(struct flood *flood, uint32_t entry, uint32_t port, uint32_t hops)
{
	struct subnet *subnet = flood->subnet;

	if (!flood->links_left || hops == MAX_HOPS || obstacle(subnet, entry, port, flood->sl))
		return;
	flood->links_left--;
	if (flood->bytes)
		count_link(subnet, port, *flood->bytes, 1, PORT_MULTICASTS_OUT);
	entry = subnet_port(subnet, port)->peer;

	const struct subnet_node *node = subnet_node_of(subnet, entry);

	if (!node_is_switch(node)) {
		reach(flood, entry);
		return;
	}

	const __be16 *exits = subnet_tables(subnet, node)->multicast_exits[flood->mlid];

	for (uint32_t number = 1; number <= node_port_count(node); number++)
		if (be16toh(exits[number / 16]) >> number % 16 & 1 &&
		    node->port_base + number != entry)
			spread(flood, entry, node->port_base + number, hops + 1);
}

void trace_multicast(struct subnet *subnet, uint32_t from, uint32_t mlid, uint32_t sl,
		     const uint32_t *bytes_to_count, struct port_set *reached)
{
	struct flood flood = { subnet,		 mlid - LID_MULTICAST, sl,
			       subnet->port_end, bytes_to_count,       reached };

	*reached = (struct port_set){ 0 };
	if (subnet_get(subnet, from, PORT_STATE) != IBV_PORT_ACTIVE)
		return;
	reach(&flood, from);
	if (flood.mlid < MLID_COUNT)
		spread(&flood, from, from, 0);
}
