#include "manager/networking.h"

#include "manager/netdev.h"
#include "net/sockets.h"
#include "util/os.h"

#include <sys/epoll.h>

static int route(struct cm_network *network, const union ip_address *destination,
		 union ip_address *source)
{
	struct fabric *fabric = container_of(network, struct networking, cm_network)->demux.fabric;

	if (fabric_port(fabric, NETWORK_PORT)->state != IBV_PORT_ACTIVE)
		return -ENETDOWN;
	return sockets_route(fabric->network.ifindex, destination, source);
}

static void send_mad(struct cm_network *network, const struct address *address, const uint8_t *mad)
{
	demux_send_mad(&container_of(network, struct networking, cm_network)->demux, address, mad);
}

static void on_interface(struct watcher *watcher)
{
	struct networking *networking = container_of(watcher, struct networking, interface);

	netdev_drain(watcher->fd);
	if (netdev_refresh(networking->demux.fabric))
		networking->port_changed(networking);
}

int networking_open(struct networking *networking, struct fabric *fabric, struct cm *cm)
{
	networking->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (networking->epoll < 0)
		return -errno;
	networking->demux.fabric = fabric;
	networking->demux.cm = cm;
	networking->demux.epoll = networking->epoll;
	if (fabric_link(fabric)->has_streams)
		streams_init(&networking->streams, cm, networking->epoll);
	if (!fabric->settings.netdev[0])
		return 0;
	if (!fabric->network.ifindex)
		return -ENODEV;

	networking->cm_network = (struct cm_network){ route, send_mad };
	cm->network = &networking->cm_network;
	networking->interface = (struct watcher){ netdev_subscribe(), .ready = on_interface };

	int ret = networking->interface.fd < 0
			  ? networking->interface.fd
			  : watcher_set(networking->epoll, &networking->interface, EPOLLIN);

	netdev_refresh(fabric); /* for what changed before the subscription */
	return ret || fabric_link(fabric)->has_streams ? ret : demux_open(&networking->demux);
}

uint64_t networking_advance(struct networking *networking, uint64_t now_ns)
{
	return networking->streams.cm ? streams_advance(&networking->streams, now_ns) : NEVER;
}

bool networking_is_parting(struct networking *networking)
{
	return networking->streams.cm ? !list_empty(&networking->streams.parting)
				      : cm_is_parting(networking->demux.cm);
}
