#include "util/gid.h"

#include <arpa/inet.h>

static const uint8_t ipv4_prefix[GID_IPV4_OFFSET] = { [10] = 0xff, [11] = 0xff };

bool gid_is_empty(const union ibv_gid *gid)
{
	return !gid->global.subnet_prefix && !gid->global.interface_id;
}

bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid->raw, ipv4_prefix, sizeof(ipv4_prefix));
}

bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[GID_IPV4_OFFSET] >> 4 == 0xe : gid->raw[0] == 0xff;
}

bool gid_is_loopback(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[GID_IPV4_OFFSET] == IN_LOOPBACKNET
				: !memcmp(gid->raw, &in6addr_loopback, sizeof(gid->raw));
}

union ibv_gid gid_from_ipv4(__be32 address)
{
	union ibv_gid gid;

	memcpy(gid.raw, ipv4_prefix, sizeof(ipv4_prefix));
	memcpy(gid.raw + GID_IPV4_OFFSET, &address, sizeof(address));
	return gid;
}

union ibv_gid gid_from_ip(const union ip_address *address)
{
	union ibv_gid gid;

	if (address->any.sa_family == AF_INET)
		return gid_from_ipv4(address->in.sin_addr.s_addr);
	memcpy(gid.raw, &address->in6.sin6_addr, sizeof(gid.raw));
	return gid;
}

union ip_address gid_to_ip(const union ibv_gid *gid, in_port_t port)
{
	union ip_address address = { .in6 = { .sin6_family = AF_INET6, .sin6_port = port } };

	if (gid_is_ipv4(gid)) {
		address.in.sin_family = AF_INET;
		memcpy(&address.in.sin_addr, gid->raw + GID_IPV4_OFFSET, sizeof(struct in_addr));
	} else {
		memcpy(&address.in6.sin6_addr, gid->raw, sizeof(gid->raw));
	}
	return address;
}

struct gid_text gid_to_text(const union ibv_gid *gid)
{
	struct gid_text result = { "" };

	if (gid_is_ipv4(gid))
		inet_ntop(AF_INET, gid->raw + GID_IPV4_OFFSET, result.text, sizeof(result.text));
	else
		inet_ntop(AF_INET6, gid->raw, result.text, sizeof(result.text));
	return result;
}
