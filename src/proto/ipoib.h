/* IP over InfiniBand (RFC 4391): link addresses, groups, ARP and neighbour discovery. */
#pragma once

#include "proto/frame.h"
#include "util/gid.h"

#define IPOIB_QKEY 0xb1b
#define IPOIB_ADDRESS_BYTES 20
#define NEIGHBOUR_MESSAGE_BYTES 92

/* A QP number of 0 stands for no address. */
struct link_address {
	uint32_t qpn;
	union ibv_gid gid;
};

struct link_address_text {
	char text[3 * IPOIB_ADDRESS_BYTES];
};

struct link_address_text ipoib_address_text(const struct link_address *address);

/* The MGID of an IP multicast address, or of 255.255.255.255. */
union ibv_gid ipoib_group(union ibv_gid ip, uint16_t pkey);

/*
 * The IP address to which a question about `ip` goes: the broadcast, or its solicited-node group.
 */
union ibv_gid ipoib_asked_at(const union ibv_gid *ip);

/* Both protocols in one form, with IP addresses as GIDs. It says that `sender` is at `address`. */
struct neighbour_message {
	bool asks; /* where `target` is; else it is a reply for `target` */
	union ibv_gid sender, target;
	struct link_address address;
};

enum neighbour_verdict { NEIGHBOUR_NONE, NEIGHBOUR_FOUND, NEIGHBOUR_MALFORMED };

/* For a packet that frame_parse() has accepted. */
enum neighbour_verdict ipoib_decode(const struct frame *frame, const uint8_t *bytes,
				    uint32_t length, struct neighbour_message *message);

/* Returns the length. `peer` is the target's address, for an ARP reply. */
uint32_t ipoib_encode(const struct neighbour_message *message, const struct link_address *peer,
		      uint8_t bytes[NEIGHBOUR_MESSAGE_BYTES]);
