/* ARP and neighbour discovery, on IPoIB (RFC 4391) and on Ethernet. */
#pragma once

#include "proto/frame.h"
#include "util/gid.h"

#define IPOIB_ADDRESS_BYTES 20
#define NEIGHBOUR_MESSAGE_BYTES 92

/* On IPoIB, a QP number of 0 stands for no address. Ethernet has only the MAC. */
struct link_address {
	uint32_t qpn;
	union ibv_gid gid;
	uint8_t mac[MAC_BYTES];
};

struct link_address_text {
	char text[3 * IPOIB_ADDRESS_BYTES];
};

struct link_address_text ipoib_address_text(const struct link_address *address);

/* Where a question about `ip` goes: to the IP broadcast, or to its solicited-node group. */
union ibv_gid neighbour_asked_at(const union ibv_gid *ip);

/* Both protocols in one form, with IP addresses as GIDs. It says that `sender` is at `address`. */
struct neighbour_message {
	bool asks; /* where `target` is; else it is a reply for `target` */
	union ibv_gid sender, target;
	struct link_address address;
};

enum neighbour_verdict { NEIGHBOUR_NONE, NEIGHBOUR_FOUND, NEIGHBOUR_MALFORMED };

/* For a packet that frame_parse() has accepted. */
enum neighbour_verdict neighbour_decode(enum frame_link link, const struct frame *frame,
					const uint8_t *bytes, uint32_t length,
					struct neighbour_message *message);

/* Returns the length. `peer` is the target's address: for an ARP reply, and always on Ethernet. */
uint32_t neighbour_encode(enum frame_link link, const struct neighbour_message *message,
			  const struct link_address *peer, uint8_t bytes[NEIGHBOUR_MESSAGE_BYTES]);
