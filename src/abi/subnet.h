/*
 * An InfiniBand subnet, as a segment that every member maps. Nodes and cables never change. The
 * rest is the manager's to write, and it raises the fabric's generation afterwards. Members add to
 * the atomic counters.
 *
 * A port is named by its index, which is never 0. An end port is one that has a LID: any of an
 * adapter's, and a switch's port 0.
 */
#pragma once

#include "abi/fabric.h"
#include "proto/link_rate.h"
#include "util/range_set.h"

#define LID_MULTICAST 0xc000U
#define LID_PERMISSIVE 0xffffU
#define MLID_COUNT MAX_GROUPS
#define MAX_NODE_PORTS 254
#define DEFAULT_GID_PREFIX 0xfe80000000000000
#define SERVICE_LEVELS 16
#define VL_MANAGEMENT 15
#define SL_MAP_BYTES 8
#define ARBITRATION_BYTES 16
#define VIOLATION_SLOTS 64
#define ROUTE_COUNTER_BLOCKS 4096

/* As PortCountersExtended has them, and then the errors. */
enum port_counter {
	PORT_BYTES_OUT,
	PORT_BYTES_IN,
	PORT_PACKETS_OUT,
	PORT_PACKETS_IN,
	PORT_UNICASTS_OUT,
	PORT_UNICASTS_IN,
	PORT_MULTICASTS_OUT,
	PORT_MULTICASTS_IN,
	PORT_LINK_DOWNS,
	PORT_RELAY_ERRORS,
	PORT_DISCARDS,
	PORT_COUNTERS
};

enum violation_kind { VIOLATION_M_KEY, VIOLATION_P_KEY, VIOLATION_Q_KEY, VIOLATION_KINDS };

struct subnet_node {
	uint8_t info[NODE_INFO_BYTES], switch_info[SWITCH_INFO_BYTES];
	char name[NODE_DESCRIPTION_BYTES + 1], description[NODE_DESCRIPTION_BYTES + 1];
	bool has_sl_maps;   /* a switch whose maps are not all the default */
	uint32_t port_base; /* the index of its port 0, which only a switch really has */
	uint32_t ordinal;   /* among the nodes of its type */
	uint64_t tables;    /* the offset of a switch's switch_tables */
};

struct subnet_port {
	uint8_t info[PORT_INFO_BYTES + FDR10_INFO_BYTES];
	uint8_t arbitration[2][ARBITRATION_BYTES]; /* low, and high */
	uint32_t node, peer;
	uint32_t end; /* its subnet_end, from 1; or 0 */
	uint8_t number;
	bool is_cut; /* by `softhca fault` */
	_Atomic uint64_t counters[PORT_COUNTERS];
};

struct subnet_end {
	uint32_t port;
	uint16_t adapter_port; /* its port ID while a program may use it, else 0 */
	uint8_t sl_map[SL_MAP_BYTES];
	__be64 guids[GUID_TABLE_SIZE];
	__be16 pkeys[PKEY_TABLE_SIZE];
	_Atomic uint32_t violations[VIOLATION_KINDS];
	_Atomic bool is_trapping[VIOLATION_KINDS];
	uint64_t lease_end_ns; /* of its M_Key; 0 while no lease runs */
};

/* Zeros mean the default in each, so that only the pages in use take memory. */
struct switch_tables {
	uint8_t inverted_exits[LID_MULTICAST];
	__be16 multicast_exits[MLID_COUNT][16]; /* 16 ports in each, from its lowest bit */
	uint8_t sl_map_changes[][SL_MAP_BYTES]; /* by entry and exit; bits that differ */
};

/* A packet that an end port refused, for the trap that tells of it. */
struct violation {
	_Atomic uint32_t port; /* stored last; the manager clears it */
	uint32_t kind, key, slid, sl, source_qpn, qpn;
};

struct subnet {
	uint64_t bytes, ports_at, ends_at, route_counters_at;
	uint32_t node_count, port_end, end_end, switch_count;
	_Atomic uint32_t violation_count, route_counter_block_end;
	struct violation violations[VIOLATION_SLOTS];
	/* Member IDs, claimed by compare-and-swap. */
	_Atomic uint32_t route_counter_owners[ROUTE_COUNTER_BLOCKS];
	struct subnet_node nodes[];
};

static inline struct subnet_port *subnet_port(const struct subnet *subnet, uint32_t index)
{
	return (struct subnet_port *)((char *)subnet + subnet->ports_at) + index;
}

static inline struct subnet_end *subnet_end_at(const struct subnet *subnet, uint32_t number)
{
	return (struct subnet_end *)((char *)subnet + subnet->ends_at) + number;
}

static inline struct subnet_end *subnet_end(const struct subnet *subnet, uint32_t port)
{
	return subnet_end_at(subnet, subnet_port(subnet, port)->end);
}

#define subnet_for_each_end(end, subnet)                        \
	for (struct subnet_end *end = subnet_end_at(subnet, 1); \
	     (end) < subnet_end_at(subnet, (subnet)->end_end); (end)++)

static inline struct subnet_node *subnet_node_of(const struct subnet *subnet, uint32_t port)
{
	return (struct subnet_node *)&subnet->nodes[subnet_port(subnet, port)->node];
}

static inline struct switch_tables *subnet_tables(const struct subnet *subnet,
						  const struct subnet_node *node)
{
	return (struct switch_tables *)((char *)subnet + node->tables);
}

/* A field of a port's PortInfo. */
static ALWAYS_INLINE uint32_t subnet_get(const struct subnet *subnet, uint32_t port, uint32_t field)
{
	return field_get(subnet_port(subnet, port)->info, field);
}

static inline bool node_is_switch(const struct subnet_node *node)
{
	return node->tables;
}

static inline uint32_t node_port_count(const struct subnet_node *node)
{
	return field_get(node->info, NODE_PORT_COUNT);
}

/* Returns the port's index, or 0 if the node has none of that number. */
static inline uint32_t node_port(const struct subnet_node *node, uint32_t number)
{
	return number <= node_port_count(node) && (number || node_is_switch(node))
		       ? node->port_base + number
		       : 0;
}

static inline bool lid_is_multicast(uint32_t lid)
{
	return lid >= LID_MULTICAST && lid != LID_PERMISSIVE;
}

/* Two ports can talk if they are in one partition, and one of them is a full member. */
static inline bool pkeys_match(uint32_t first, uint32_t second)
{
	return first % PKEY_FULL_MEMBER && !((first ^ second) % PKEY_FULL_MEMBER) &&
	       (first | second) & PKEY_FULL_MEMBER;
}

/* Returns NULL on failure. */
struct subnet *subnet_map(int fd);

/* These are about an end port. */

/* Those that a port answers to. It ignores the low bits of a LID that its LMC does not align. */
struct range subnet_lids(const struct subnet *subnet, uint32_t port);
bool subnet_has_lid(const struct subnet *subnet, uint32_t port, uint32_t lid);
uint32_t subnet_lid(const struct subnet *subnet, uint32_t port, uint32_t path_bits);
uint8_t subnet_path_bits(const struct subnet *subnet, uint32_t port, uint32_t lid);
uint16_t subnet_pkey(const struct subnet *subnet, uint32_t port, uint32_t index);

/* All zeros for an empty entry. */
union ibv_gid subnet_gid(const struct subnet *subnet, uint32_t port, uint32_t index);

/* Each returns an index in the port's table, or -1. A P_Key finds one that it can talk to. */
int subnet_find_gid(const struct subnet *subnet, uint32_t port, const union ibv_gid *gid);
int subnet_match_pkey(const struct subnet *subnet, uint32_t port, uint32_t pkey);

/* The port's own entry for the partition, as a full member if it can. Else -1. */
int subnet_find_partition(const struct subnet *subnet, uint32_t port, uint32_t pkey);

/* The PortInfo, with its counts of violations. */
void subnet_describe_port(const struct subnet *subnet, uint32_t port, uint8_t *info);

/* Counts a refused packet. Returns whether the manager must now be woken to send a trap. */
bool subnet_report(struct fabric *fabric, struct subnet *subnet, const struct violation *violation);

/* The loopback address by which librdmacm knows an adapter's port, in host order. */
uint32_t subnet_address(const struct fabric *fabric, const struct subnet *subnet, uint32_t port);

const char *port_state_name(uint32_t state);
