#include "tools/nic/kernel.h"

#include "tools/cli/report.h"
#include "util/os.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/inet6.h>
#include <netlink/route/route.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define TUN_PATH "/dev/net/tun"
#define ADDRESSES_BY_HAND 1 /* IN6_ADDR_GEN_MODE_NONE */

static bool open_queue(int *fd, struct ifreq *request)
{
	*fd = os_open(AT_FDCWD, TUN_PATH, O_RDWR | O_NONBLOCK);
	if (*fd < 0)
		return fail(false,
			    "cannot open " TUN_PATH
			    ": %s; this host or container must offer TUN devices",
			    strerror(-*fd));
	if (!ioctl(*fd, TUNSETIFF, request))
		return true;
	if (errno == EPERM)
		return fail(
			false,
			"making an interface needs CAP_NET_ADMIN; 'unshare -Urn' gives it, where "
			"the host allows user namespaces");
	return fail(false, "cannot make interface '%s': %s", request->ifr_name,
		    errno == EBUSY ? "there is one of that name already" : strerror(errno));
}

/* Opens what is bound to a network namespace, in the calling thread's. */
static bool open_views(struct kernel *kernel, struct interface *record)
{
	static const char *const paths[] = { "/proc/thread-self/net/igmp",
					     "/proc/thread-self/net/igmp6" };
	struct stat namespace = { 0 };

	stat("/proc/thread-self/ns/net", &namespace);
	record->namespace = (uint32_t) namespace.st_ino;
	record->ifindex = if_nametoindex(record->name);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		if (kernel->groups[i])
			fclose(kernel->groups[i]);
		kernel->groups[i] = fopen(paths[i], "re");
	}
	nl_socket_free(kernel->socket);
	nl_socket_free(kernel->news);
	kernel->socket = nl_socket_alloc();
	kernel->news = nl_socket_alloc();
	if (!kernel->socket || !kernel->news || nl_connect(kernel->socket, NETLINK_ROUTE) ||
	    nl_connect(kernel->news, NETLINK_ROUTE))
		return false;
	kernel->news_fd = nl_socket_get_fd(kernel->news);
	return !nl_socket_add_memberships(kernel->news, RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
					  RTNLGRP_IPV6_IFADDR, RTNLGRP_IPV4_ROUTE,
					  RTNLGRP_IPV6_ROUTE, 0);
}

/* After `ip link set netns`. Returns false if the interface has gone instead, or out of reach. */
static bool follow_move(struct kernel *kernel, struct interface *record)
{
	struct ifreq request;
	int fd = ioctl(kernel->queues[0], TUNGETDEVNETNS);
	bool has_followed = fd >= 0 && !setns(fd, CLONE_NEWNET) &&
			    !ioctl(kernel->queues[0], TUNGETIFF, &request);

	os_close(&fd);
	if (has_followed)
		memcpy(record->name, request.ifr_name, sizeof(record->name));
	return has_followed && open_views(kernel, record);
}

bool kernel_open(struct kernel *kernel, struct interface *record, enum frame_link link)
{
	int flags = (link == FRAME_IPOIB ? IFF_TUN : IFF_TAP) | IFF_NO_PI | IFF_VNET_HDR |
		    IFF_MULTI_QUEUE;
	struct ifreq request = { 0 };

	memcpy(request.ifr_name, record->name, sizeof(record->name));
	for (uint32_t i = 0; i < record->channel_count; i++) {
		request.ifr_flags = (short)(flags | (i ? 0 : IFF_TUN_EXCL));
		if (!open_queue(&kernel->queues[i], &request))
			return false;
	}
	memcpy(record->name, request.ifr_name, sizeof(record->name));
	ioctl(kernel->queues[0], TUNSETOFFLOAD,
	      TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN);
	kernel_set_carrier(kernel, record, false);
	return open_views(kernel, record) || fail(false, "cannot open a routing netlink socket");
}

void kernel_set_carrier(const struct kernel *kernel, struct interface *record, bool is_on)
{
	ioctl(kernel->queues[0], TUNSETCARRIER, &(int){ is_on });
	record->has_carrier = is_on;
}

/* A default route has no bytes. */
static struct interface_address from_netlink(struct nl_addr *address)
{
	struct interface_address result = { 0 };
	bool is_ipv4 = nl_addr_get_family(address) == AF_INET;
	size_t at = is_ipv4 ? GID_IPV4_OFFSET : 0;

	if (is_ipv4)
		result.ip = gid_from_ipv4(0);
	memcpy(result.ip.raw + at, nl_addr_get_binary_addr(address),
	       min_u64(nl_addr_get_len(address), sizeof(result.ip) - at));
	result.prefix_bits = (uint8_t)(8 * at + nl_addr_get_prefixlen(address));
	return result;
}

static bool is_ip(int family)
{
	return family == AF_INET || family == AF_INET6;
}

static void read_addresses(struct kernel *kernel, struct interface *record)
{
	struct nl_cache *cache;
	size_t count = 0;

	if (rtnl_addr_alloc_cache(kernel->socket, &cache))
		return;
	for (struct nl_object *each = nl_cache_get_first(cache); each;
	     each = nl_cache_get_next(each)) {
		struct rtnl_addr *address = (struct rtnl_addr *)each;

		if (rtnl_addr_get_ifindex(address) != (int)record->ifindex ||
		    !is_ip(rtnl_addr_get_family(address)))
			continue;
		if (count == INTERFACE_ADDRESSES) {
			report("%s answers only for its first %d addresses", record->name,
			       INTERFACE_ADDRESSES);
			break;
		}
		record->addresses[count++] = from_netlink(rtnl_addr_get_local(address));
	}
	memset(record->addresses + count, 0,
	       (INTERFACE_ADDRESSES - count) * sizeof(*record->addresses));
	nl_cache_free(cache);
}

static void add_route(struct kernel *kernel, struct rtnl_route *route, uint32_t ifindex)
{
	int type = rtnl_route_get_type(route);

	if (!is_ip(rtnl_route_get_family(route)) || (type != RTN_UNICAST && type != RTN_BROADCAST))
		return;
	for (int i = 0; i < rtnl_route_get_nnexthops(route); i++) {
		struct rtnl_nexthop *hop = rtnl_route_nexthop_n(route, i);
		struct nl_addr *gateway = rtnl_route_nh_get_gateway(hop);

		if (rtnl_route_nh_get_ifindex(hop) != (int)ifindex)
			continue;
		if (!gateway)
			gateway = rtnl_route_nh_get_via(hop);
		kernel->routes[kernel->route_count++] = (struct kernel_route){
			from_netlink(rtnl_route_get_dst(route)),
			gateway ? from_netlink(gateway).ip : (union ibv_gid){ .raw = { 0 } },
			rtnl_route_get_priority(route), type == RTN_BROADCAST
		};
		return;
	}
}

static void read_routes(struct kernel *kernel, uint32_t ifindex)
{
	struct nl_cache *cache;

	if (rtnl_route_alloc_cache(kernel->socket, AF_UNSPEC, 0, &cache))
		return;

	void *routes = reallocarray(kernel->routes, (size_t)nl_cache_nitems(cache) + 1,
				    sizeof(*kernel->routes));

	if (routes) {
		kernel->routes = routes;
		kernel->route_count = 0;
		for (struct nl_object *each = nl_cache_get_first(cache); each;
		     each = nl_cache_get_next(each))
			add_route(kernel, (struct rtnl_route *)each, ifindex);
	}
	nl_cache_free(cache);
}

bool kernel_has_news(const struct kernel *kernel)
{
	return poll(&(struct pollfd){ kernel->news_fd, POLLIN }, 1, 0) == 1;
}

static bool get_link(const struct kernel *kernel, const struct interface *record,
		     struct rtnl_link **link)
{
	return kernel->socket && record->ifindex &&
	       !rtnl_link_get_kernel(kernel->socket, (int)record->ifindex, NULL, link);
}

void kernel_read(struct kernel *kernel, struct interface *record)
{
	struct rtnl_link *link;

	/* What the news says does not matter, nor whether some was lost. */
	while (recv(kernel->news_fd, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS)
		continue;
	kernel->is_gone = !get_link(kernel, record, &link) &&
			  !(follow_move(kernel, record) && get_link(kernel, record, &link));
	if (kernel->is_gone)
		return;
	kernel->is_up = rtnl_link_get_flags(link) & IFF_UP;
	record->mtu = rtnl_link_get_mtu(link);
	snprintf(record->name, sizeof(record->name), "%s", rtnl_link_get_name(link));
	rtnl_link_put(link);
	read_addresses(kernel, record);
	read_routes(kernel, record->ifindex);
}

const struct kernel_route *kernel_route(const struct kernel *kernel, const union ibv_gid *ip)
{
	const struct kernel_route *best = NULL;

	for (size_t i = 0; i < kernel->route_count; i++) {
		const struct kernel_route *route = &kernel->routes[i];
		int lead =
			best ? route->destination.prefix_bits - best->destination.prefix_bits : 1;

		if ((lead > 0 || (!lead && route->metric < best->metric)) &&
		    prefix_covers(&route->destination, ip))
			best = route;
	}
	return best;
}

void kernel_change(struct kernel *kernel, struct interface *record, struct link_change change)
{
	struct rtnl_link *link = NULL, *changes = rtnl_link_alloc();
	struct nl_addr *mac = change.mac ? nl_addr_build(AF_LLC, change.mac, MAC_BYTES) : NULL;

	if (changes && get_link(kernel, record, &link)) {
		if (change.mtu)
			rtnl_link_set_mtu(changes, change.mtu);
		if (mac)
			rtnl_link_set_addr(changes, mac);
		if (change.alias)
			rtnl_link_set_ifalias(changes, change.alias);
		if (change.stops_own_addresses)
			rtnl_link_inet6_set_addr_gen_mode(changes, ADDRESSES_BY_HAND);
		if (change.brings_up)
			rtnl_link_set_flags(changes, IFF_UP);
		if (!rtnl_link_change(kernel->socket, link, changes, 0) && change.mtu)
			record->mtu = change.mtu;
	}
	nl_addr_put(mac);
	rtnl_link_put(link);
	rtnl_link_put(changes);
}

void kernel_add_link_local(struct kernel *kernel, const struct interface *record,
			   const union ibv_gid *ip)
{
	struct nl_addr *local = nl_addr_build(AF_INET6, ip, sizeof(*ip));
	struct rtnl_addr *address = rtnl_addr_alloc();

	if (local && address) {
		nl_addr_set_prefixlen(local, 64);
		rtnl_addr_set_ifindex(address, (int)record->ifindex);
		rtnl_addr_set_local(address, local);
		rtnl_addr_add(kernel->socket, address, 0);
	}
	nl_addr_put(local);
	rtnl_addr_put(address);
}

/* A line with the interface's index is followed by one with a tab for each of its groups. */
static bool read_ipv4_group(const char *line, unsigned long *ifindex, union ibv_gid *ip)
{
	if (*line != '\t')
		*ifindex = strtoul(line, NULL, 10);
	*ip = gid_from_ipv4((__be32)strtoul(line, NULL, 16));
	return *line == '\t';
}

/* The index, the name and 32 digits. */
static bool read_ipv6_group(const char *line, unsigned long *ifindex, union ibv_gid *ip)
{
	char digits[2 * sizeof(*ip) + 1] = "";

	*ifindex = strtoul(line, NULL, 10);
	sscanf(line, "%*s %*s %32s", digits);
	for (size_t i = sizeof(*ip); i--; digits[2 * i] = 0)
		ip->raw[i] = (uint8_t)strtoul(digits + 2 * i, NULL, 16);
	return true;
}

void kernel_list_groups(const struct kernel *kernel, const struct interface *record,
			void (*take)(union ibv_gid ip))
{
	for (int is_ipv6 = 0; is_ipv6 < 2; is_ipv6++) {
		FILE *file = kernel->groups[is_ipv6];
		unsigned long ifindex = 0;
		union ibv_gid ip;
		char line[256];

		while (file && fgets(line, sizeof(line), file))
			if ((is_ipv6 ? read_ipv6_group : read_ipv4_group)(line, &ifindex, &ip) &&
			    ifindex == record->ifindex && gid_is_multicast(&ip))
				take(ip);
		if (file)
			rewind(file);
	}
}
