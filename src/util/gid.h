/* GIDs, which on Ethernet are IP addresses, and the way between two of them. */
#pragma once

#include "util/util.h"

#include <infiniband/verbs.h>
#include <netinet/in.h>

/* An address vector, or what an IP header says. */
struct address {
	union ibv_gid sgid, dgid;
	uint32_t flow_label;
	uint8_t hop_limit, traffic_class;

	/* Only InfiniBand has these, and can do without the rest. */
	uint16_t dlid;
	uint8_t sl, path_bits;
	bool lacks_grh;
};

/* The family and the port are in the same place in both. */
union ip_address {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

#define GID_IPV4_OFFSET 12

static inline bool gid_equal(const union ibv_gid *a, const union ibv_gid *b)
{
	return !memcmp(a->raw, b->raw, sizeof(a->raw));
}

bool gid_is_empty(const union ibv_gid *gid);
bool gid_is_ipv4(const union ibv_gid *gid);
bool gid_is_multicast(const union ibv_gid *gid);
bool gid_is_loopback(const union ibv_gid *gid);
union ibv_gid gid_from_ipv4(__be32 address);
union ibv_gid gid_from_ip(const union ip_address *address);

/* An IPv4 GID gives AF_INET. */
union ip_address gid_to_ip(const union ibv_gid *gid, in_port_t port);

struct gid_text {
	char text[INET6_ADDRSTRLEN];
};

/* As an IP address. */
struct gid_text gid_to_text(const union ibv_gid *gid);
