/* Where a packet goes, by the subnet's tables and link states, and counting it on the way. */
#pragma once

#include "abi/subnet.h"

#define MAX_HOPS 64

/* Stands for an SL: such a packet takes VL 15, and links that are not yet active. */
#define SL_MANAGEMENT SERVICE_LEVELS

/* The ports by which a packet leaves each node, as in a directed route. */
struct trail {
	uint32_t from;
	uint8_t hops, exits[MAX_HOPS];
};

struct trace {
	struct trail trail;
	uint32_t end;	 /* the end port that it reaches, or 0 */
	uint32_t entry;	 /* the port by which it came into the last node */
	const char *why; /* it reaches none */
	uint32_t blamed; /* the port that counts that, if any */
	enum port_counter error;
};

void trace_begin(struct trace *trace, uint32_t from);

/* Takes the packet out of the node where it is. Returns false if it is lost. */
bool trace_step(const struct subnet *subnet, struct trace *trace, uint32_t exit, uint32_t sl);

/* Takes it on from where it is to a unicast LID. Returns whether it arrives. */
bool trace_to_lid(const struct subnet *subnet, struct trace *trace, uint32_t dlid, uint32_t sl);

/* Both, from an end port. */
static inline bool trace_route(const struct subnet *subnet, struct trace *trace, uint32_t from,
			       uint32_t dlid, uint32_t sl)
{
	trace_begin(trace, from);
	return trace_to_lid(subnet, trace, dlid, sl);
}

/* Adds unicast traffic to the ports that it crosses. */
void trail_count(struct subnet *subnet, const struct trail *trail, uint64_t bytes,
		 uint64_t packets);

/* Counts one packet as far as it came, and its loss if it was lost. */
void trace_count(struct subnet *subnet, const struct trace *trace, uint64_t bytes);

/* The least MTU and the least rate of the links. */
void trail_measure(const struct subnet *subnet, const struct trail *trail, uint32_t *mtu,
		   uint32_t *mbps);

/* A bit for each port ID. */
struct port_set {
	uint64_t words[MAX_ADAPTERS * MAX_PORTS / 64 + 1];
};

static inline bool port_set_has(const struct port_set *set, uint16_t port_id)
{
	return set->words[port_id / 64 % ARRAY_SIZE(set->words)] >> port_id % 64 & 1;
}

/* Finds the adapters that a multicast reaches, its own among them, and counts it if asked. */
void trace_multicast(struct subnet *subnet, uint32_t from, uint32_t mlid, uint32_t sl,
		     const uint32_t *bytes_to_count, struct port_set *reached);

/* The default is the SL modulo the eight VLs. An adapter has one map, whatever the numbers. */
void sl_map_get(const struct subnet *subnet, uint32_t exit_port, uint32_t entry_number,
		uint8_t map[SL_MAP_BYTES]);
void sl_map_set(struct subnet *subnet, uint32_t exit_port, uint32_t entry_number,
		const uint8_t map[SL_MAP_BYTES]);
