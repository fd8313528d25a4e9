/* Opening UDP sockets, and setting them up. */
#include "net/udp.h"

#include "net/sockets.h"

#include <netinet/udp.h>

/* The kernel lowers these to net.core.rmem_max and wmem_max. */
#define BUFFER_BYTES (8 << 20)

#ifndef IPV6_MULTICAST_ALL
#define IPV6_MULTICAST_ALL 29
#endif

struct option {
	int level, name, value;
};

/* An unconnected socket that sets DF numbers its packets from 0, which the ICRC depends on. */
static const struct option for_sending[] = {
	{ SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES },
	{ SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO },
	{ SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO },
	{ SOL_IP, IP_MULTICAST_LOOP, 0 },
	{ SOL_IPV6, IPV6_MULTICAST_LOOP, 0 },
	{ SOL_IP, IP_MULTICAST_ALL, 0 },
	{ SOL_IPV6, IPV6_MULTICAST_ALL, 0 },
	{ SOL_IPV6, IPV6_V6ONLY, 0 },
	{ SOL_SOCKET, SO_RCVBUF, 0 },
};

static const struct option for_receiving[] = {
	{ SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES }, { SOL_UDP, UDP_GRO, 1 },
	{ SOL_UDP, UDP_NO_CHECK6_RX, 1 }, /* adapters send no UDP checksum */
	{ SOL_IPV6, IPV6_RECVPKTINFO, 1 },	 { SOL_IP, IP_RECVTOS, 1 },
	{ SOL_IPV6, IPV6_RECVTCLASS, 1 },
};

static const struct option for_hop_limit[] = {

	{ SOL_IP, IP_RECVTTL, 1 },

	{ SOL_IPV6, IPV6_RECVHOPLIMIT, 1 },
};

/* A socket of IPv4 alone, or an older kernel, refuses some of them and does without. */
static void set_options(int fd, const struct option *options, size_t count)
{
	for (size_t i = 0; i < count; i++)
		sockets_set(fd, options[i].level, options[i].name, options[i].value);
}

socklen_t udp_name(const struct udp_socket *socket, const union ibv_gid *gid, uint16_t port,
		   union ip_address *name)
{
	*name = gid_to_ip(gid, htobe16(port));
	if (socket->has_ipv6 && name->any.sa_family == AF_INET) {
		name->in6 = (struct sockaddr_in6){ AF_INET6, htobe16(port) };
		memcpy(&name->in6.sin6_addr, gid->raw, sizeof(gid->raw));
	}
	return sizeof(*name);
}

struct udp_socket udp_adopt(int fd, uint32_t host)
{
	union ip_address name = sockets_own_name(fd);

	return (struct udp_socket){ fd, be16toh(name.in.sin_port), host,
				    name.any.sa_family == AF_INET6 };
}

int udp_open(const struct fabric *fabric, uint32_t host, enum udp_role role,
	     struct udp_socket *result)
{
	const struct network *network = &fabric->hosts[host].network;
	/*
	 * A sender names the interface in each packet, or it would miss this host's own ICMP
	 * errors.
	 */
	uint32_t ifindex = role == UDP_SENDER ? 0 : network->ifindex;
	int fd = network->ifindex ? sockets_open(AF_INET6, SOCK_DGRAM, ifindex) : -EAFNOSUPPORT;
	union ip_address name = { .in6.sin6_family = AF_INET6 };

	if (fd == -EAFNOSUPPORT) {
		fd = sockets_open(AF_INET, SOCK_DGRAM, ifindex);
		name.in = (struct sockaddr_in){
			AF_INET, 0, { network->ifindex ? 0 : htobe32(INADDR_LOOPBACK) }
		};
	}
	if (fd < 0)
		return fd;
	set_options(fd, for_sending, ARRAY_SIZE(for_sending));
	if (role != UDP_SENDER) {
		set_options(fd, for_receiving, ARRAY_SIZE(for_receiving));
		sockets_set(fd, SOL_IP, IP_PKTINFO, name.any.sa_family == AF_INET);
		name.in.sin_port = htobe16(network->udp_port);
	}
	/* The first shares the port only afterwards, or it would join another fabric's sockets. */
	sockets_set(fd, SOL_SOCKET, SO_REUSEPORT, role == UDP_RECEIVER);
	if (bind(fd, &name.any, sizeof(name)))
		return sockets_abandon(fd);
	sockets_set(fd, SOL_SOCKET, SO_REUSEPORT, role != UDP_SENDER);
	*result = udp_adopt(fd, host);
	return 0;
}

int udp_dedicate(int fd, uint32_t host, const struct address *address, uint16_t port,
		 struct udp_socket *result)
{
	union ip_address wanted = gid_to_ip(&address->sgid, htobe16(port));
	union ip_address any = gid_to_ip(&address->sgid, 0);
	int hop_limit = udp_hop_limit(address);
	const struct option for_address[] = {
		{ SOL_SOCKET, SO_REUSEPORT, port != 0 }, /* with this user's other processes */
		{ SOL_IP, IP_TOS, address->traffic_class },
		{ SOL_IP, IP_TTL, hop_limit },
		{ SOL_IP, IP_MULTICAST_TTL, hop_limit },
		{ SOL_IPV6, IPV6_TCLASS, address->traffic_class },
		{ SOL_IPV6, IPV6_UNICAST_HOPS, hop_limit },
		{ SOL_IPV6, IPV6_MULTICAST_HOPS, hop_limit },
	};

	set_options(fd, for_sending, ARRAY_SIZE(for_sending));
	set_options(fd, for_address, ARRAY_SIZE(for_address));
	if (bind(fd, &wanted.any, sizeof(wanted)) && bind(fd, &any.any, sizeof(any)))
		return sockets_abandon(fd);
	*result = udp_adopt(fd, host);
	result->source = address->sgid;
	result->hop_limit = (uint8_t)hop_limit;
	result->traffic_class = address->traffic_class;
	return 0;
}

void udp_report_hop_limit(const struct udp_socket *socket)
{
	set_options(socket->fd, for_hop_limit, ARRAY_SIZE(for_hop_limit));
}

int udp_set_membership(const struct udp_socket *socket, const struct network *network,
		       const union ibv_gid *group, bool joins)
{
	union ip_address address = gid_to_ip(group, 0);
	struct group_req request = { .gr_interface = network->ifindex };

	memcpy(&request.gr_group, &address, sizeof(address));
	return setsockopt(socket->fd, gid_is_ipv4(group) ? SOL_IP : SOL_IPV6,
			  joins ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP, &request, sizeof(request))
		       ? -errno
		       : 0;
}
