#include "manager/netdev.h"

#include "net/sockets.h"
#include "util/os.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

/* IFF_LOWER_UP. IFF_RUNNING follows it up to a second later. */
#define HAS_CARRIER 0x10000

#define IPV4_INDEX 1

__be64 netdev_eui64(const uint8_t mac[6])
{
	uint8_t bytes[8] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	__be64 value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

union ibv_gid netdev_link_local(const uint8_t mac[6])
{
	union ibv_gid gid = { .raw = { 0xfe, 0x80 } };

	gid.global.interface_id = netdev_eui64(mac);
	return gid;
}

static bool gid_of(const struct ifaddrs *entry, union ibv_gid *gid)
{
	const struct sockaddr *address = entry->ifa_addr;

	if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
		return false;
	*gid = gid_from_ip((const union ip_address *)(const void *)address);
	return true;
}

/* Index 1 is kept for IPv4, where programs look for it. */
static void add_gid(struct port *port, union ibv_gid gid, uint32_t ifindex)
{
	if (port_find_gid(port, &gid) >= 0)
		return;
	for (unsigned i = IPV4_INDEX + !gid_is_ipv4(&gid); i < GID_TABLE_SIZE; i++) {
		if (gid_is_empty(&port->gids[i].gid)) {
			port->gids[i] = (struct gid_entry){ gid, ifindex };
			return;
		}
	}
}

void netdev_add_host_addresses(struct port *port)
{
	struct ifaddrs *entries;
	union ibv_gid gid;

	if (getifaddrs(&entries))
		return;
	for (const struct ifaddrs *each = entries; each; each = each->ifa_next)
		if (each->ifa_flags & IFF_UP && gid_of(each, &gid))
			add_gid(port, gid, if_nametoindex(each->ifa_name));
	freeifaddrs(entries);
}

/* An IPv4 address may have a label, such as eth0:1. */
static bool is_of(const struct ifaddrs *entry, const char *name)
{
	size_t length = strlen(name);

	return length && !strncmp(entry->ifa_name, name, length) &&
	       (!entry->ifa_name[length] || entry->ifa_name[length] == ':');
}

static bool is_listed(const struct ifaddrs *entries, const char *name, const union ibv_gid *wanted)
{
	union ibv_gid gid;

	for (; entries; entries = entries->ifa_next)
		if (is_of(entries, name) && gid_of(entries, &gid) && gid_equal(&gid, wanted))
			return true;
	return false;
}

static void read_link(struct port *port, const struct ifaddrs *entry)
{
	static const uint8_t none[sizeof(port->mac)];
	const struct sockaddr_ll *link = (const struct sockaddr_ll *)entry->ifa_addr;

	if (entry->ifa_flags & IFF_UP && entry->ifa_flags & HAS_CARRIER && !port->is_cut)
		port->state = IBV_PORT_ACTIVE;
	if (link && link->sll_family == AF_PACKET && link->sll_halen == sizeof(none) &&
	    memcmp(link->sll_addr, none, sizeof(none)) != 0)
		memcpy(port->mac, link->sll_addr, sizeof(none));
}

static void read_mtu(struct port *port, const char *name, uint32_t overhead_bytes)
{
	struct ifreq request = { .ifr_mtu = 0 };
	SCOPED(os_close) int fd = sockets_open(AF_INET, SOCK_DGRAM, 0);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (!ioctl(fd, SIOCGIFMTU, &request))
		for (port->mtu = IBV_MTU_4096;
		     port->mtu > IBV_MTU_256 &&
		     (1U << mtu_shift(port->mtu)) + overhead_bytes > (uint32_t)request.ifr_mtu;)
			port->mtu--;
}

/* An address keeps its index for as long as it lasts. */
static void read_interface(struct port *port, struct network *network,
			   const struct ifaddrs *entries, const char *name)
{
	union ibv_gid gid;

	port->state = IBV_PORT_DOWN;
	for (unsigned i = IPV4_INDEX; i < GID_TABLE_SIZE; i++)
		if (!is_listed(entries, name, &port->gids[i].gid))
			port->gids[i] = (struct gid_entry){ .ifindex = 0 };
	for (const struct ifaddrs *each = entries; each; each = each->ifa_next)
		if (is_of(each, name))
			read_link(port, each);
	port->gids[0] = (struct gid_entry){ netdev_link_local(port->mac), network->ifindex };
	for (const struct ifaddrs *each = entries; each; each = each->ifa_next)
		if (is_of(each, name) && gid_of(each, &gid))
			add_gid(port, gid, network->ifindex);

	unsigned first = IPV4_INDEX;

	while (first < GID_TABLE_SIZE && gid_is_empty(&port->gids[first].gid))
		first++;
	network->self = port->gids[first % GID_TABLE_SIZE].gid;
}

static void leave_to_guests(const struct fabric *fabric, struct port *port)
{
	for (unsigned i = IPV4_INDEX; i < GID_TABLE_SIZE; i++)
		if (!gid_is_empty(&port->gids[i].gid) &&
		    fabric_find_guest(fabric, &port->gids[i].gid))
			port->gids[i] = (struct gid_entry){ .ifindex = 0 };
}

bool netdev_refresh(struct fabric *fabric)
{
	struct port *port = fabric_port(fabric, host_first_port(fabric, 0)), fresh = *port;
	struct network *network = &fabric->hosts[0].network;
	char name[IF_NAMESIZE] = "";
	struct ifaddrs *entries;

	if (getifaddrs(&entries))
		return false;
	if_indextoname(network->ifindex, name);
	read_interface(&fresh, network, entries, name);
	freeifaddrs(entries);
	leave_to_guests(fabric, &fresh);
	read_mtu(&fresh, name, fabric_link(fabric)->header_bytes);

	bool state_differs = fresh.state != port->state, mtu_differs = fresh.mtu != port->mtu;
	bool gids_differ = false;

	for (unsigned i = 0; i < GID_TABLE_SIZE; i++) {
		if (gid_equal(&fresh.gids[i].gid, &port->gids[i].gid))
			continue;
		port->gids[i] = fresh.gids[i];
		gids_differ |= i < fabric_link(fabric)->gid_count;
	}
	port->gids[0].ifindex = network->ifindex;
	memcpy(port->mac, fresh.mac, sizeof(port->mac));
	port->mtu = fresh.mtu;
	port->state = fresh.state;
	port->changes[CHANGE_STATE] += state_differs;
	fabric->generation += state_differs;
	port->changes[CHANGE_GID] += gids_differ;
	return state_differs || mtu_differs || gids_differ;
}

int netdev_adopt(struct fabric *fabric, uint32_t host)
{
	struct network *network = &fabric->hosts[host].network;
	struct device_range devices = host_devices(fabric, host);

	network->namespace = os_namespace("net");
	network->self = cluster_address(host, 0);
	if (!(network->ifindex = if_nametoindex(fabric->settings.netdev)))
		return -ENODEV;
	for (uint32_t i = 0; !fabric_link(fabric)->has_subnet && i < devices.count * MAX_PORTS;
	     i++) {
		struct port *port =
			&fabric->devices[devices.first + i / MAX_PORTS].ports[i % MAX_PORTS];

		port->gids[0].ifindex = port->gids[IPV4_INDEX].ifindex = network->ifindex;
	}
	return 0;
}

int netdev_subscribe(void)
{
	struct sockaddr_nl groups = { AF_NETLINK, .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR |
							       RTMGRP_IPV6_IFADDR };
	int fd = sockets_open(AF_NETLINK, SOCK_RAW, 0);

	if (fd >= 0 && bind(fd, (struct sockaddr *)&groups, sizeof(groups)))
		return sockets_abandon(fd);
	return fd;
}

void netdev_drain(int fd)
{
	while (recv(fd, NULL, 0, 0) >= 0 || errno == ENOBUFS)
		continue;
}
