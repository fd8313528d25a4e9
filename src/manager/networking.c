#include "manager/networking.h"

#include "manager/namespaces.h"
#include "manager/netdev.h"
#include "net/sockets.h"
#include "util/os.h"

#include <sys/epoll.h>

static int route(struct cm_network *network, uint32_t host, const union ip_address *destination,
		 union ip_address *source)
{
	struct fabric *fabric = container_of(network, struct networking, cm_network)->fabric;

	if (fabric_port(fabric, host_first_port(fabric, host))->state != IBV_PORT_ACTIVE)
		return -ENETDOWN;
	return namespaces_enter(host)
		       ?: sockets_route(fabric->hosts[host].network.ifindex, destination, source);
}

static void send_mad(struct cm_network *network, const struct address *address, const uint8_t *mad)
{
	struct networking *networking = container_of(network, struct networking, cm_network);
	uint16_t port = fabric_find_port(networking->fabric, &address->sgid);

	demux_send_mad(&networking->demuxes[port ? host_of_port(networking->fabric, port) : 0],
		       address, mad);
}

static uint32_t count_hosts(const struct fabric *fabric)
{
	return (uint32_t)max_u64(fabric->settings.host_count, 1);
}

static void on_interface(struct watcher *watcher)
{
	struct networking *networking = container_of(watcher, struct networking, interface);

	netdev_drain(watcher->fd);
	if (netdev_refresh(networking->fabric))
		networking->port_changed(networking);
}

int networking_open(struct networking *networking, struct fabric *fabric, struct cm *cm)
{
	networking->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (networking->epoll < 0)
		return -errno;
	networking->fabric = fabric;
	networking->cm = cm;
	if (!(networking->demuxes = calloc(count_hosts(fabric), sizeof(struct demux))))
		return -ENOMEM;
	for (uint32_t host = 0; host < count_hosts(fabric); host++) {
		struct demux *demux = &networking->demuxes[host];

		demux->fabric = fabric;
		demux->cm = cm;
		demux->host = host;
		demux->epoll = networking->epoll;
	}
	if (fabric_link(fabric)->has_streams)
		streams_init(&networking->streams, cm, networking->epoll);
	if (!fabric->settings.netdev[0] || fabric_link(fabric)->has_subnet)
		return 0;
	networking->cm_network = (struct cm_network){ route, send_mad };
	cm->network = &networking->cm_network;
	if (fabric_is_cluster(fabric))
		return 0;
	if (!fabric->hosts[0].network.ifindex)
		return -ENODEV;
	networking->interface = (struct watcher){ netdev_subscribe(), .ready = on_interface };

	int ret = networking->interface.fd < 0
			  ? networking->interface.fd
			  : watcher_set(networking->epoll, &networking->interface, EPOLLIN);

	netdev_refresh(fabric); /* for what changed before the subscription */
	return ret || fabric_link(fabric)->has_streams ? ret : demux_open(networking->demuxes);
}

int networking_add_host(struct networking *networking, uint32_t host, int namespace_fd)
{
	const struct link_traits *link = fabric_link(networking->fabric);
	int ret = namespaces_add(host, namespace_fd) ?: netdev_adopt(networking->fabric, host);

	return ret || link->has_streams || link->has_subnet
		       ? ret
		       : demux_open(&networking->demuxes[host]);
}

void networking_close(struct networking *networking)
{
	for (uint32_t host = 0; networking->demuxes && host < count_hosts(networking->fabric);
	     host++)
		demux_close(&networking->demuxes[host]);
}

uint64_t networking_advance(struct networking *networking, uint64_t now_ns)
{
	return networking->streams.cm ? streams_advance(&networking->streams, now_ns) : NEVER;
}

bool networking_is_parting(struct networking *networking)
{
	return networking->streams.cm ? !list_empty(&networking->streams.parting)
				      : cm_is_parting(networking->cm);
}
