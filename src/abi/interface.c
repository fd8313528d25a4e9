#include "abi/interface.h"

bool interface_has_address(const struct interface *interface, const union ibv_gid *ip)
{
	for (unsigned i = 0; !gid_is_empty(ip) && i < INTERFACE_ADDRESSES; i++)
		if (gid_equal(&interface->addresses[i].ip, ip))
			return true;
	return false;
}

bool prefix_covers(const struct interface_address *prefix, const union ibv_gid *ip)
{
	size_t bits = min_u64(prefix->prefix_bits, 8 * sizeof(*ip)), whole = bits / 8;

	return gid_is_ipv4(&prefix->ip) == gid_is_ipv4(ip) &&
	       !memcmp(prefix->ip.raw, ip->raw, whole) &&
	       (bits % 8 == 0 || !((prefix->ip.raw[whole] ^ ip->raw[whole]) >> (8 - bits % 8)));
}

const struct interface_address *interface_address_near(const struct interface *interface,
						       const union ibv_gid *ip)
{
	const struct interface_address *best = NULL;

	for (unsigned i = 0; i < INTERFACE_ADDRESSES; i++) {
		const struct interface_address *address = &interface->addresses[i];

		if (!gid_is_empty(&address->ip) && prefix_covers(address, ip) &&
		    (!best || address->prefix_bits > best->prefix_bits))
			best = address;
	}
	return best;
}

const char *channel_counter_name(enum channel_counter counter)
{
	static const char *const names[CHANNEL_COUNTERS] = {
		[CHANNEL_PACKETS_OUT] = "packets_out",
		[CHANNEL_BYTES_OUT] = "bytes_out",
		[CHANNEL_TSO_PACKETS] = "tso_packets",
		[CHANNEL_DROPS_OUT] = "drops_out",
		[CHANNEL_PACKETS_IN] = "packets_in",
		[CHANNEL_BYTES_IN] = "bytes_in",
		[CHANNEL_GRO_PACKETS] = "gro_packets",
		[CHANNEL_DROPS_IN] = "drops_in",
		[CHANNEL_MALFORMED] = "malformed_packets",
		[CHANNEL_STEERED_FLOWS] = "steered_flows",
	};

	return names[counter];
}

const union ibv_gid *interface_find_guest(const struct interface *interface,
					  const union ibv_gid *ip)
{
	for (unsigned i = 0; i < INTERFACE_GUESTS; i++)
		if (gid_equal(&interface->guests[i].ip, ip))
			return &interface->guests[i].gid;
	return NULL;
}
