#include "tools/cluster/wiring.h"

#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "util/os.h"

#include <net/if.h>
#include <net/if_arp.h>

#include <linux/if_tun.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/link/veth.h>
#include <sched.h>
#include <sys/ioctl.h>

#define LOOPBACK_INDEX 1
#define OPERATIONAL 6 /* IF_OPER_UP */
#define TAP_QUEUE_FRAMES 10000

/* The kernel is slow to tell of a veth whose two ends have the same index. */
#define PORT_INDEX(host) (1000 + (int)(host))
#define BRIDGE_INDEX(side) (2000 + (int)(side))

static void close_socket(struct nl_sock **socket)
{
	nl_socket_free(*socket);
}

static void put_link(struct rtnl_link **link)
{
	rtnl_link_put(*link);
}

static struct nl_sock *open_socket(void)
{
	struct nl_sock *socket = nl_socket_alloc();

	if (socket && nl_connect(socket, NETLINK_ROUTE)) {
		nl_socket_free(socket);
		return NULL;
	}
	return socket;
}

/* These return 0, or libnl's error. */

/* A `master` below 0 stays as it is. */
static int set_link(struct nl_sock *socket, int index, bool is_up, int master)
{
	SCOPED(put_link) struct rtnl_link *link = rtnl_link_alloc();

	if (!link)
		return -NLE_NOMEM;
	rtnl_link_set_ifindex(link, index);
	(is_up ? rtnl_link_set_flags : rtnl_link_unset_flags)(link, IFF_UP);
	if (master >= 0)
		rtnl_link_set_master(link, master);
	return rtnl_link_add(socket, link, 0);
}

static int add_bridge(struct cluster *cluster, uint32_t side)
{
	SCOPED(put_link) struct rtnl_link *link = rtnl_link_alloc();
	char name[IF_NAMESIZE];

	if (cluster->has_bridge[side] || !link)
		return link ? 0 : -NLE_NOMEM;
	cluster->has_bridge[side] = true;
	snprintf(name, sizeof(name), "side%u", side);
	rtnl_link_set_name(link, name);
	rtnl_link_set_ifindex(link, BRIDGE_INDEX(side));
	rtnl_link_set_mtu(link, CLUSTER_MTU);
	rtnl_link_set_flags(link, IFF_UP);
	return rtnl_link_set_type(link, "bridge")
		       ?: rtnl_link_add(cluster->netlink, link, NLM_F_CREATE);
}

static int add_veth(struct cluster *cluster, uint32_t host)
{
	SCOPED(put_link) struct rtnl_link *port = rtnl_link_veth_alloc();

	if (!port)
		return -NLE_NOMEM;

	SCOPED(put_link) struct rtnl_link *end = rtnl_link_veth_get_peer(port);

	rtnl_link_set_name(end, cluster->options.settings.netdev);
	rtnl_link_set_ns_fd(end, cluster->hosts[host].namespaces[NAMESPACE_NET]);
	rtnl_link_set_ifindex(port, PORT_INDEX(host));
	rtnl_link_set_mtu(port, CLUSTER_MTU);
	rtnl_link_set_master(port, BRIDGE_INDEX(0));
	rtnl_link_set_flags(port, IFF_UP);
	return rtnl_link_add(cluster->netlink, port, NLM_F_CREATE);
}

/* With no offloads, the kernel cuts what it sends into frames, as a card would. */
static bool add_tap(struct cluster *cluster, uint32_t host)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	int fd = cluster->hosts[host].tap = os_open(AT_FDCWD, "/dev/net/tun", O_RDWR | O_NONBLOCK);

	memcpy(request.ifr_name, cluster->options.settings.netdev, sizeof(request.ifr_name));
	return (fd >= 0 && !ioctl(fd, TUNSETIFF, &request)) ||
	       fail(false,
		    "cannot make a TAP interface: %s; a link with a rate or a delay needs "
		    "/dev/net/tun",
		    strerror(fd < 0 ? -fd : errno));
}

static int add_address(struct nl_sock *socket, int index, union ibv_gid ip)
{
	bool is_ipv4 = gid_is_ipv4(&ip);
	struct nl_addr *local = is_ipv4 ? nl_addr_build(AF_INET, ip.raw + GID_IPV4_OFFSET, 4)
					: nl_addr_build(AF_INET6, ip.raw, sizeof(ip));
	struct rtnl_addr *address = rtnl_addr_alloc();
	int ret = -NLE_NOMEM;

	if (local && address) {
		nl_addr_set_prefixlen(local, is_ipv4 ? CLUSTER_PREFIX_BITS : 64);
		rtnl_addr_set_ifindex(address, index);
		rtnl_addr_set_flags(address, IFA_F_NODAD);
		ret = rtnl_addr_set_local(address, local) ?: rtnl_addr_add(socket, address, 0);
	}
	nl_addr_put(local);
	rtnl_addr_put(address);
	return ret;
}

static int raise_interface(struct nl_sock *socket, int index, const uint8_t mac[6], bool is_tap)
{
	SCOPED(put_link) struct rtnl_link *link = rtnl_link_alloc();
	struct nl_addr *address = nl_addr_build(AF_LLC, mac, 6);
	int ret = -NLE_NOMEM;

	if (link && address) {
		rtnl_link_set_ifindex(link, index);
		rtnl_link_set_addr(link, address);
		rtnl_link_set_mtu(link, CLUSTER_MTU);
		rtnl_link_set_flags(link, IFF_UP);
		if (is_tap)
			rtnl_link_set_txqlen(link, TAP_QUEUE_FRAMES);
		ret = rtnl_link_add(socket, link, 0);
	}
	nl_addr_put(address);
	return ret;
}

/* Each RoCE port has its two GIDs as addresses. A kernel may have no IPv6. */
static int add_addresses(struct fabric *fabric, struct nl_sock *socket, int index, uint32_t host)
{
	struct device_range devices = host_devices(fabric, host);
	int ret = 0;

	if (fabric_link(fabric)->has_subnet)
		return add_address(socket, index, cluster_address(host, 0));
	for (uint32_t device = devices.first; device_range_has(devices, device); device++) {
		for (uint32_t i = 0; !ret && i < fabric->devices[device].port_count; i++) {
			const struct port *port = &fabric->devices[device].ports[i];

			add_address(socket, index, port->gids[0].gid);
			ret = add_address(socket, index, port->gids[1].gid);
		}
	}
	return ret;
}

/* The kernel limits the neighbours that all namespaces together learn, but not permanent ones. */
static void add_neighbours(const struct cluster *cluster, uint32_t own)
{
	SCOPED(os_close) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct arpreq request = { .arp_ha.sa_family = ARPHRD_ETHER,
				  .arp_flags = ATF_PERM | ATF_COM };

	memcpy(request.arp_dev, cluster->options.settings.netdev, sizeof(request.arp_dev));
	for (uint32_t host = 0; host < cluster->host_count; host++) {
		union ibv_gid ip = cluster_address(host, 0);

		request.arp_pa = gid_to_ip(&ip, 0).any;
		cluster_mac(host_first_port(cluster->attachment.fabric, host),
			    (uint8_t *)request.arp_ha.sa_data);
		if (host != own)
			ioctl(fd, SIOCSARP, &request);
	}
}

/* An IPv6 interface would otherwise greet all the others several times. */
static void tune_host(void)
{
	char groups[32];

	sandbox_write("/proc/sys/net/ipv6/conf/default/addr_gen_mode", "1");
	sandbox_write("/proc/sys/net/ipv6/conf/default/router_solicitations", "0");
	sandbox_write("/proc/sys/net/ipv6/conf/default/accept_dad", "0");
	sandbox_write("/proc/sys/net/ipv6/conf/default/keep_addr_on_down", "1");
	snprintf(groups, sizeof(groups), "%u %u", getegid(), getegid());
	sandbox_write("/proc/sys/net/ipv4/ping_group_range", groups);
}

bool wiring_connect(struct cluster *cluster, uint32_t host)
{
	struct fabric *fabric = cluster->attachment.fabric;
	SCOPED(close_socket) struct nl_sock *socket = open_socket();
	bool is_tap = cluster_is_shaped(cluster);
	uint8_t mac[6];

	tune_host();
	if (is_tap && !add_tap(cluster, host))
		return false;
	cluster_mac(host_first_port(fabric, host), mac);

	int ret = !socket ? -NLE_NOMEM : is_tap ? 0 : add_veth(cluster, host);
	int index = (int)if_nametoindex(cluster->options.settings.netdev);

	if (ret || (ret = set_link(socket, LOOPBACK_INDEX, true, -1)) ||
	    (ret = raise_interface(socket, index, mac, is_tap)) ||
	    (ret = add_addresses(fabric, socket, index, host)))
		return fail(false, "cannot connect %s: %s%s", fabric->hosts[host].name,
			    nl_geterror(ret),
			    ret == -NLE_OPNOTSUPP ? "; as root, run 'modprobe veth'" : "");
	add_neighbours(cluster, host);
	return true;
}

bool wiring_open(struct cluster *cluster)
{
	sandbox_write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
	sandbox_write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
	sandbox_write("/proc/sys/net/bridge/bridge-nf-call-ip6tables", "0");

	int ret = !(cluster->netlink = open_socket()) ? -NLE_NOMEM
		  : cluster_is_shaped(cluster)	      ? 0
						      : add_bridge(cluster, 0);

	return !ret || fail(false, "cannot make a bridge: %s%s", nl_geterror(ret),
			    ret == -NLE_OPNOTSUPP ? "; as root, run 'modprobe bridge'" : "");
}

static bool await_link(struct nl_sock *socket, int index)
{
	for (uint64_t deadline_ns = os_now_ns() + CONTROL_PATIENCE_S * NS_PER_S;
	     socket && os_now_ns() < deadline_ns; os_sleep_ns(NS_PER_MS / 4)) {
		SCOPED(put_link) struct rtnl_link *link = NULL;

		/* Root of a host may have taken its interface down, or away. */
		if (rtnl_link_get_kernel(socket, index, NULL, &link) ||
		    rtnl_link_get_operstate(link) == OPERATIONAL ||
		    !(rtnl_link_get_flags(link) & IFF_UP) || !rtnl_link_get_carrier(link) ||
		    rtnl_link_get_operstate(link) == 0)
			return true;
	}
	return fail(false, "a link of the cluster has not come up");
}

/* A socket stays in the namespace in which it was opened. */
static struct nl_sock *open_socket_on(const struct cluster *cluster, uint32_t host,
				      const char *name, int *index)
{
	if (setns(cluster->hosts[host].namespaces[NAMESPACE_NET], 0))
		return NULL;

	struct nl_sock *socket = open_socket();

	*index = (int)if_nametoindex(name);
	setns(cluster->namespaces[NAMESPACE_NET], 0);
	return socket;
}

static bool await_host(const struct cluster *cluster, uint32_t host)
{
	int index = 0;
	SCOPED(close_socket)
	struct nl_sock *socket =
		open_socket_on(cluster, host, cluster->options.settings.netdev, &index);

	return await_link(socket, index) &&
	       (cluster_is_shaped(cluster) || await_link(cluster->netlink, PORT_INDEX(host)));
}

bool wiring_await_links(struct cluster *cluster)
{
	for (uint32_t host = 0; host < cluster->host_count; host++)
		if (!await_host(cluster, host))
			return false;
	return true;
}

void wiring_plug(struct cluster *cluster, uint32_t number, bool is_plugged, uint32_t side)
{
	struct cluster_host *host = &cluster->hosts[number];
	int ret = 0;

	if (host->is_unplugged != is_plugged && host->side == side)
		return;
	if (cluster_is_shaped(cluster))
		ioctl(host->tap, TUNSETCARRIER, &(int){ is_plugged });
	else
		ret = add_bridge(cluster, side)
			      ?: set_link(cluster->netlink, PORT_INDEX(number), is_plugged,
					  BRIDGE_INDEX(side));
	if (ret)
		report("cannot change the link of %s: %s",
		       cluster->attachment.fabric->hosts[number].name, nl_geterror(ret));
	else if (is_plugged)
		await_host(cluster, number);
	host->is_unplugged = !is_plugged;
	host->side = side;
}

bool wiring_address_ipoib(const struct cluster *cluster, uint32_t host)
{
	int index = 0;
	SCOPED(close_socket)
	struct nl_sock *socket = open_socket_on(cluster, host, CLUSTER_IPOIB_NAME, &index);

	return socket && !add_address(socket, index, cluster_address(host, CLUSTER_IPOIB_NETWORK));
}
