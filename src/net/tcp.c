#include "net/tcp.h"

#include "net/sockets.h"
#include "util/os.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#define KEEPALIVE_S 5
#define PAIR_PATIENCE_MS 1000

int tcp_listen(uint32_t ifindex, const union ip_address *address, bool own_family_only)
{
	int fd = sockets_open(address->any.sa_family, SOCK_STREAM, ifindex);

	if (fd < 0)
		return fd;
	sockets_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	sockets_set(fd, SOL_IPV6, IPV6_V6ONLY, own_family_only);
	if (bind(fd, &address->any, sizeof(*address)) || listen(fd, SOMAXCONN))
		return sockets_abandon(fd);
	return fd;
}

static union ip_address unmapped(union ip_address address)
{
	union ibv_gid gid = gid_from_ip(&address);

	return gid_is_ipv4(&gid) ? gid_to_ip(&gid, address.in.sin_port) : address;
}

int tcp_accept(int listener, union ip_address *own, union ip_address *peer)
{
	socklen_t size = sizeof(*peer);
	int fd = accept4(listener, &peer->any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return -errno;
	*own = unmapped(sockets_own_name(fd));
	*peer = unmapped(*peer);
	return fd;
}

static int start_connection(uint32_t ifindex, const union ip_address *source,
			    const union ip_address *destination)
{
	int fd = sockets_open(destination->any.sa_family, SOCK_STREAM, ifindex);

	if (fd < 0)
		return fd;
	/* Without a port of its own, it can share one with connections to other places. */
	sockets_set(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	if (bind(fd, &source->any, sizeof(*source)) ||
	    (connect(fd, &destination->any, sizeof(*destination)) && errno != EINPROGRESS))
		return sockets_abandon(fd);
	return fd;
}

int tcp_connect(uint32_t ifindex, union ip_address *source, const union ip_address *destination)
{
	int fd = start_connection(ifindex, source, destination);

	if (fd == -EADDRINUSE) {
		source->in.sin_port = 0;
		fd = start_connection(ifindex, source, destination);
	}
	if (fd >= 0)
		source->in.sin_port = sockets_own_name(fd).in.sin_port;
	return fd;
}

/* Another user could get in first, and is then turned away. */
static int accept_only(int listener, const union ip_address *wanted)
{
	struct pollfd ready = { listener, POLLIN };
	union ip_address own, peer = { .in6 = { 0 } };

	for (int tries = 0; tries < 8 && poll(&ready, 1, PAIR_PATIENCE_MS) == 1; tries++) {
		int fd = tcp_accept(listener, &own, &peer);

		if (fd < 0 || (peer.in.sin_port == wanted->in.sin_port &&
			       peer.in.sin_addr.s_addr == wanted->in.sin_addr.s_addr))
			return fd;
		os_close(&fd);
	}
	return -ETIMEDOUT;
}

/*
 * A closed connection keeps its port for a minute, so a new port each time would use them all up.
 * A new address keeps short the list that the kernel searches.
 */
static int listen_on_loopback(union ip_address *address)
{
	static in_port_t port;
	static uint16_t count;

	*address = (union ip_address){
		.in = { AF_INET, port, { htobe32(INADDR_LOOPBACK + count++) } }
	};

	int fd = tcp_listen(0, address, true);

	if (fd < 0) {
		address->in = (struct sockaddr_in){ AF_INET, 0, { htobe32(INADDR_LOOPBACK) } };
		fd = tcp_listen(0, address, true);
	}
	if (fd >= 0)
		address->in.sin_port = port = sockets_own_name(fd).in.sin_port;
	return fd;
}

int tcp_pair(int fds[2])
{
	union ip_address source = { .in = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } } },
			 destination;
	int listener = listen_on_loopback(&destination);

	if (listener < 0)
		return listener;
	fds[0] = tcp_connect(0, &source, &destination);
	fds[1] = fds[0] < 0 ? fds[0] : accept_only(listener, &source);
	os_close(&listener);
	if (fds[1] < 0)
		os_close(&fds[0]);
	return fds[1] < 0 ? fds[1] : 0;
}

void tcp_set_patience(int fd, uint32_t patience_ms)
{
	sockets_set(fd, SOL_TCP, TCP_USER_TIMEOUT, (int)patience_ms);
}

bool tcp_is_held_up(int fd)
{
	struct tcp_info info;
	socklen_t size = sizeof(info);
	int queued = 0;

	/* A probe of the window may be on its way. */
	return !ioctl(fd, SIOCOUTQ, &queued) && queued &&
	       !getsockopt(fd, SOL_TCP, TCP_INFO, &info, &size) && !info.tcpi_unacked &&
	       info.tcpi_probes <= 1;
}

void tcp_tune(int fd, uint8_t tos, uint32_t patience_ms)
{
	sockets_set(fd, SOL_TCP, TCP_NODELAY, 1);
	sockets_set(fd, SOL_IP, IP_TOS, tos);
	sockets_set(fd, SOL_IPV6, IPV6_TCLASS, tos);
	if (!patience_ms)
		return;
	tcp_set_patience(fd, patience_ms);
	sockets_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	sockets_set(fd, SOL_TCP, TCP_KEEPIDLE, KEEPALIVE_S);
	sockets_set(fd, SOL_TCP, TCP_KEEPINTVL, KEEPALIVE_S);
}
