/* The kernel interfaces that stand on adapters, as `softhca status` and the CM know them. */
#pragma once

#include "util/gid.h"

#define MAX_INTERFACES 1024
#define MAX_CHANNELS 16
#define INTERFACE_ADDRESSES 32

enum channel_counter {
	CHANNEL_PACKETS_OUT,
	CHANNEL_BYTES_OUT,
	CHANNEL_TSO_PACKETS,
	CHANNEL_DROPS_OUT,
	CHANNEL_PACKETS_IN,
	CHANNEL_BYTES_IN,
	CHANNEL_GRO_PACKETS,
	CHANNEL_DROPS_IN,
	CHANNEL_MALFORMED,
	CHANNEL_STEERED_FLOWS,
	CHANNEL_COUNTERS
};

struct interface_address {
	union ibv_gid ip;    /* all zeros in an empty place */
	uint8_t prefix_bits; /* of the GID, so 96 more than an IPv4 prefix has */
};

#define INTERFACE_GUESTS 32

/* A neighbour in a virtual machine, which has no record of its own. */
struct interface_guest {
	union ibv_gid ip, gid;
};

/*
 * The manager sets `pid`, and clears all when that process has gone. The process writes the rest.
 */
struct interface {
	_Atomic int32_t pid;
	_Atomic uint16_t port; /* stored once the fields up to `channel_count` are */
	uint16_t pkey;	       /* 0 for a TAP */
	char name[16];
	uint32_t namespace, ifindex, qpn, channel_count;
	_Atomic uint32_t qkey, mtu;
	_Atomic bool has_carrier;
	struct interface_address addresses[INTERFACE_ADDRESSES];
	struct interface_guest guests[INTERFACE_GUESTS];
	struct {
		_Atomic uint64_t counters[CHANNEL_COUNTERS];
	} CACHE_ALIGNED channels[MAX_CHANNELS];
};

bool prefix_covers(const struct interface_address *prefix, const union ibv_gid *ip);
bool interface_has_address(const struct interface *interface, const union ibv_gid *ip);

/* The GID of the guest that has the address, or NULL. */
const union ibv_gid *interface_find_guest(const struct interface *interface,
					  const union ibv_gid *ip);

/* Its address with the longest prefix that covers `ip`, or NULL. */
const struct interface_address *interface_address_near(const struct interface *interface,
						       const union ibv_gid *ip);

const char *channel_counter_name(enum channel_counter counter);
