/* The headers of an Ethernet frame or an IPoIB packet, as steering and the offloads see them. */
#pragma once

#include "util/util.h"

#include <linux/types.h>

#define MAX_FRAME_BYTES 9600
#define MAC_BYTES 6
#define ETHERNET_HEADER_BYTES 14
#define VLAN_TAG_AT 12
#define VLAN_TAG_BYTES 4
#define IPOIB_HEADER_BYTES 4
#define IPV4_HEADER_BYTES 20
#define IPV6_HEADER_BYTES 40
#define TCP_HEADER_BYTES 20
#define UDP_HEADER_BYTES 8
#define VXLAN_PORT 4789

enum frame_link { FRAME_ETHERNET, FRAME_IPOIB };

enum frame_part {
	HAS_LINK = 1 << 0,
	HAS_VLAN = 1 << 1,
	HAS_IPV4 = 1 << 2,
	HAS_IPV6 = 1 << 3,
	HAS_TCP = 1 << 4, /* a fragment has neither this nor the next */
	HAS_UDP = 1 << 5,
	HAS_VXLAN = 1 << 6,
	HAS_IP = HAS_IPV4 | HAS_IPV6,
	HAS_PORTS = HAS_TCP | HAS_UDP,
};

/* In network order. What a frame lacks is zeros, and an IPv4 address is the first four bytes. */
struct frame_fields {
	uint8_t dst_mac[MAC_BYTES], src_mac[MAC_BYTES];
	__be16 type, vlan; /* the type after any tags, and the first tag */
	uint8_t src_ip[16], dst_ip[16];
	__be16 src_port, dst_port;
	uint8_t protocol, tos, ttl, ip_flags;
	__be32 flow_label;
	uint8_t parts, vni[3];
};

enum frame_layer { OUTER, INNER };

#define KEY_WORDS 16

/* All that a rule can match. The inner layer is what a VXLAN tunnel carries. */
union frame_key {
	struct frame_fields layers[2];
	uint64_t words[KEY_WORDS];
};

_Static_assert(sizeof(union frame_key) == KEY_WORDS * sizeof(uint64_t), "the words cover it");

/* Offsets of the outer layer's headers. One that it lacks is where the last one ends. */
struct frame_places {
	uint32_t ip, ports, payload;
};

struct frame {
	union frame_key key;
	struct frame_places at;
};

/*
 * Returns NULL, or why the frame is malformed: it ends within a header, or a header's length is
 * impossible. IP's total length is not held against it, as perftest and pyverbs overstate theirs.
 */
const char *frame_parse(struct frame *frame, enum frame_link link, const uint8_t *bytes,
			uint32_t length);

static inline bool mac_is_multicast(const uint8_t *mac)
{
	return mac[0] & 1;
}
