#include "front/interpose/cm_host.h"

#include "abi/fabric.h"
#include "util/os.h"

#include <ifaddrs.h>
#include <linux/capability.h>
#include <net/if.h>

static bool is_ip(sa_family_t family)
{
	return family == AF_INET || family == AF_INET6;
}

/*
 * An address is local if a socket can be bound to it, and may send there, as it may not to a
 * broadcast address. Nothing is sent. Returns `hint`, 0, or an error if it cannot tell.
 */
static int hint_if_local(struct sockaddr_in6 address, int hint)
{
	if (!is_ip(address.sin6_family))
		return 0;

	SCOPED(os_close) int fd = socket(address.sin6_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return errno == EAFNOSUPPORT ? 0 : refuse_system(-errno, "make a socket");
	address.sin6_port = 0;

	const struct sockaddr *name = (struct sockaddr *)&address;
	bool is_local = !bind(fd, name, sizeof(address)) &&
			(!connect(fd, name, sizeof(address)) || errno != EACCES);

	return is_local ? hint : 0;
}

int cm_host_check_source(const struct sockaddr_in6 *source)
{
	uint16_t port = be16toh(source->sin6_port);

	if (is_ip(source->sin6_family) && port && port < IPPORT_RESERVED &&
	    !os_has_capability(CAP_NET_BIND_SERVICE))
		return refuse(-EACCES, "port %u is below %d, and so needs CAP_NET_BIND_SERVICE",
			      port, IPPORT_RESERVED);
	return hint_if_local(*source, CM_SOURCE_IS_LOCAL);
}

#define DISCARD_PORT 9
#define ARP_PATIENCE_MS 3000

/* The IPoIB interface that would have to ask where the address is, or NULL. */
static const struct interface *find_asker(const struct fabric *fabric, const union ibv_gid *ip)
{
	uint32_t namespace = (uint32_t)os_namespace("net");
	const struct interface *asker = NULL;

	for (uint32_t i = 0; i < min_u64(fabric->interface_end, MAX_INTERFACES); i++) {
		const struct interface *each = &fabric->interfaces[i];

		if (interface_has_address(each, ip))
			return NULL;
		if (each->pkey && each->namespace == namespace && interface_address_near(each, ip))
			asker = each;
	}
	return asker;
}

void cm_host_find_guest(const struct fabric *fabric, const struct rdma_ucm_resolve_ip *resolve)
{
	union ip_address address = { .in6 = resolve->dst_addr };
	union ibv_gid ip = gid_from_ip(&address);
	const struct interface *asker =
		fabric->guest_count && is_ip(address.any.sa_family) && !gid_is_multicast(&ip)
			? find_asker(fabric, &ip)
			: NULL;

	if (!asker)
		return;

	SCOPED(os_close) int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	address.in.sin_port = htobe16(DISCARD_PORT);
	if (sendto(fd, NULL, 0, MSG_DONTWAIT, &address.any, sizeof(address)))
		return;
	for (uint64_t left = min_u64(resolve->timeout_ms, ARP_PATIENCE_MS);
	     left && !interface_find_guest(asker, &ip); left--)
		os_sleep_ns(NS_PER_MS);
}

int cm_host_check_ends(const struct rdma_ucm_resolve_ip *resolve)
{
	int source = cm_host_check_source(&resolve->src_addr);
	int destination =
		source < 0 ? source : hint_if_local(resolve->dst_addr, CM_DESTINATION_IS_LOCAL);

	return destination < 0 ? destination : source | destination;
}

void cm_host_list_addresses(struct control_message *message)
{
	union ibv_gid gids[CM_CHANNEL_ADDRESSES];
	struct ifaddrs *list;
	size_t count = 0;

	if (getifaddrs(&list))
		return;
	for (struct ifaddrs *at = list; at && count < ARRAY_SIZE(gids); at = at->ifa_next)
		if (at->ifa_addr && is_ip(at->ifa_addr->sa_family) &&
		    !(at->ifa_flags & IFF_LOOPBACK))
			gids[count++] = gid_from_ip((const union ip_address *)(void *)at->ifa_addr);
	freeifaddrs(list);
	control_set_data(message, gids, count * sizeof(gids[0]));
}
