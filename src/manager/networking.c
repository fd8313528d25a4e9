#include "manager/networking.h"

#include "manager/netdev.h"
#include "net/sockets.h"
#include "util/os.h"

#include <errno.h>
#include <sys/epoll.h>

static int route(struct cm_network *network, const union ip_address *destination,
		 union ip_address *source)
{
	struct fabric *fabric = container_of(network, struct outside, cm_network)->hub.fabric;

	if (fabric_port(fabric, NETWORK_PORT)->state != IBV_PORT_ACTIVE)
		return -ENETDOWN;
	return sockets_route(fabric->network.ifindex, destination, source);
}

static void send_mad(struct cm_network *network, const struct address *address, const uint8_t *mad)
{
	hub_send_mad(&container_of(network, struct outside, cm_network)->hub, address, mad);
}

static void on_interface(struct watcher *watcher)
{
	struct outside *outside = container_of(watcher, struct outside, interface);

	netdev_drain(watcher->fd);
	if (netdev_refresh(outside->hub.fabric))
		outside->port_changed(outside);
}

int outside_open(struct outside *outside, struct fabric *fabric, struct cm *cm)
{
	outside->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (outside->epoll < 0)
		return -errno;
	outside->hub.fabric = fabric;
	outside->hub.cm = cm;
	outside->hub.epoll = outside->epoll;
	if (fabric_is_iwarp(fabric))
		streams_init(&outside->streams, cm, outside->epoll);
	if (!fabric->settings.netdev[0])
		return 0;
	if (!fabric->network.ifindex)
		return -ENODEV;

	outside->cm_network = (struct cm_network){ route, send_mad };
	cm->network = &outside->cm_network;
	outside->interface = (struct watcher){ netdev_subscribe(), .ready = on_interface };

	int ret = outside->interface.fd < 0
			  ? outside->interface.fd
			  : watcher_set(outside->epoll, &outside->interface, EPOLLIN);

	netdev_refresh(fabric); /* for what changed before the subscription */
	return ret || fabric_is_iwarp(fabric) ? ret : hub_open(&outside->hub);
}

uint64_t outside_advance(struct outside *outside, uint64_t now_ns)
{
	return outside->streams.cm ? streams_advance(&outside->streams, now_ns) : NEVER;
}

bool outside_is_parting(struct outside *outside)
{
	return outside->streams.cm ? !list_empty(&outside->streams.parting)
				   : cm_is_parting(outside->hub.cm);
}
