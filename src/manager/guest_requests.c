/*
 * The adapters that virtual machines have. A guest's kernel has its own CM and its own agents, so
 * the manager only carries its MADs, and shows what its driver sets.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "abi/hosts.h"
#include "manager/ib/builtin.h"
#include "manager/ib/dispatch.h"
#include "manager/ib/links.h"
#include "manager/netdev.h"
#include "manager/requests.h"
#include "proto/bth.h"
#include "util/os.h"
#include "util/reason.h"

#define MADS_IN_A_TURN 64

struct guest {
	struct watcher watcher;
	struct service *service;
	uint16_t port;
	bool has_driver;

	/* What the host had. */
	uint32_t mtu, capabilities;
	struct gid_entry gids[GID_TABLE_SIZE];
	char description[NODE_DESCRIPTION_BYTES];
};

static uint32_t subnet_port_of(const struct guest *guest)
{
	return fabric_subnet_port(guest->service->fabric, guest->port);
}

/* ---- MADs ---- */

/* One that finds no room is lost, as on a link. */
static void give(const struct service *service, uint16_t port, struct guest_mad *message,
		 const uint8_t *mad)
{
	const struct guest *guest = service->guests.of_device[port_id_device(port)];

	memcpy(message->mad, mad, MAD_BYTES);
	if (guest->port == port)
		message_send(guest->watcher.fd, message, sizeof(*message), NULL);
}

static void give_from_ethernet(struct cm *cm, uint16_t port, const struct address *way,
			       const uint8_t *mad)
{
	give(container_of(cm, struct service, cm), port, &(struct guest_mad){ *way, GSI_QPN }, mad);
}

static void give_from_subnet(struct management *management, const struct mad_address *address,
			     const uint8_t *mad)
{
	struct guest_mad message = { address->way, mad_is_smp(mad) ? 0 : GSI_QPN,
				     .pkey_index = address->pkey_index };

	message.way.sgid = address->way.dgid;
	message.way.dgid = subnet_gid(management->subnet, address->port, address->gid_index);
	message.way.lacks_grh |= mad_is_smp(mad);
	give(container_of(management, struct service, management),
	     subnet_end(management->subnet, address->port)->adapter_port, &message, mad);
}

static void send_for(const struct guest *guest, const struct guest_mad *message)
{
	struct service *service = guest->service;
	int gid_index =
		port_find_gid(fabric_port(service->fabric, guest->port), &message->way.sgid);

	if (service->subnet) {
		mad_transmit(&service->management,
			     &(struct mad_address){
				     subnet_port_of(guest), 0, message->qpn, message->qkey,
				     message->pkey_index % PKEY_TABLE_SIZE,
				     (uint8_t)(gid_index < 0 ? 0 : gid_index), message->way },
			     message->mad);
		management_advance(&service->management, service->management.now_ns);
	} else if (gid_index >= 0 && message->qpn == GSI_QPN) {
		cm_receive_from_guest(&service->cm, &message->way, message->mad);
	}
}

static void on_ready(struct watcher *watcher)
{
	struct guest *guest = container_of(watcher, struct guest, watcher);
	struct guest_mad message;
	ssize_t length = -1;

	for (int i = 0; i < MADS_IN_A_TURN && (length = recv(watcher->fd, &message, sizeof(message),
							     0)) == sizeof(message);
	     i++)
		send_for(guest, &message);
	if (!length)
		watcher_set(guest->service->networking.epoll, watcher, 0);
}

static int answer_mad(struct call *call)
{
	if (!call->client->guest)
		return -ENODEV;
	memcpy(call->reply->mad_bytes, call->request.mad_bytes, MAD_BYTES);
	call->reply->length = MAD_BYTES;
	management_answer_own(&call->service->management, subnet_port_of(call->client->guest),
			      call->reply->mad_bytes);
	return 0;
}

/* ---- The port ---- */

/* A driver that sets an address gets no event for it. */
static void publish(struct service *service, uint16_t id)
{
	if (!service->guests.of_device[port_id_device(id)])
		fabric_port(service->fabric, id)->changes[CHANGE_GID]++;
	service->fabric->generation++;
	views_show_port(&service->views, id);
	members_ring_users(&service->members, port_id_device(id));
}

/* The interface's further addresses are for whichever guest takes them. */
static bool may_have(const struct guest *guest, const union ibv_gid *gid)
{
	const struct fabric *fabric = guest->service->fabric;
	const struct network *network = &fabric->hosts[0].network;
	uint16_t owner = fabric_find_port(fabric, gid);

	return !owner || owner == guest->port ||
	       (owner == host_first_port(fabric, 0) && network->ifindex &&
		!gid_equal(gid, &network->self) &&
		port_find_gid(&fabric->devices->ports[0], gid) > 0);
}

static void follow_interface(struct service *service)
{
	if (service->fabric->hosts[0].network.ifindex && netdev_refresh(service->fabric))
		service->networking.port_changed(&service->networking);
}

static int set_addresses(const struct guest *guest, const struct guest_port *given)
{
	struct port *port = fabric_port(guest->service->fabric, guest->port);
	int ret = 0;

	port->mtu = given->mtu - 1 < IBV_MTU_4096 ? given->mtu : guest->mtu;
	for (uint32_t i = 0; i < GID_TABLE_SIZE; i++) {
		bool is_taken = !gid_is_empty(&given->gids[i]) && !may_have(guest, &given->gids[i]);

		port->gids[i] = (struct gid_entry){ .gid = given->gids[i] };
		if (is_taken) {
			memset(&port->gids[i], 0, sizeof(port->gids[i]));
			ret = refuse(-EADDRINUSE, "another port of the fabric has %s",
				     gid_to_text(&given->gids[i]).text);
		}
	}
	publish(guest->service, guest->port);
	follow_interface(guest->service);
	return ret;
}

/* A subnet manager sees a machine that has stopped by its link. */
static void set_on_subnet(struct guest *guest, const struct guest_port *given)
{
	struct management *management = &guest->service->management;
	uint32_t port = subnet_port_of(guest);
	char description[NODE_DESCRIPTION_BYTES + 1] = "";

	memcpy(description, given->description[0] ? given->description : guest->description,
	       NODE_DESCRIPTION_BYTES);
	management_describe_node(management, subnet_node_of(management->subnet, port), description);
	management_set_services(management, port, given->capabilities ?: guest->capabilities);
	if (guest->has_driver && !given->has_driver) {
		builtin_leave_all(management, port);
		link_restart(management, port);
	}
}

static int set_port(struct guest *guest, const struct guest_port *given)
{
	int ret = 0;

	if (guest->service->subnet)
		set_on_subnet(guest, given);
	else
		ret = set_addresses(guest, given);
	guest->has_driver = given->has_driver;
	return ret;
}

static int take_port(struct call *call)
{
	return call->client->guest ? set_port(call->client->guest, &call->request.guest_port)
				   : -ENODEV;
}

static int give_traffic(struct call *call)
{
	struct port_traffic sum;

	if (!call->client->guest)
		return -ENODEV;
	members_sum_traffic(&call->service->members, &sum);
	memcpy(&call->reply->traffic, &sum.of[call->client->guest->port], sizeof(struct traffic));
	call->reply->length = CONTROL_LENGTH(traffic);
	return 0;
}

/* ---- Coming and going ---- */

/* A guest cannot reach the host's loopback addresses, and needs one that it can. */
static void settle_host_address(struct service *service)
{
	struct fabric *fabric = service->fabric;
	uint16_t id = host_first_port(fabric, 0);
	struct port *port = fabric_port(fabric, id);
	union ibv_gid address = gid_from_ipv4(htobe32(GUESTS_HOST_ADDRESS));
	union ibv_gid **kept = &service->guests.host_address;

	if (service->subnet || fabric->hosts[0].network.ifindex)
		return;
	if (!fabric->guest_count && *kept) {
		**kept = (union ibv_gid){ 0 };
		*kept = NULL;
		publish(service, id);
	}
	for (uint32_t i = 0;
	     fabric->guest_count && i < GID_TABLE_SIZE && port_find_gid(port, &address) < 0; i++) {
		if (gid_is_empty(&port->gids[i].gid)) {
			port->gids[i] = (struct gid_entry){ address, port->gids->ifindex };
			*kept = &port->gids[i].gid;
			publish(service, id);
		}
	}
}

static void hand_over(struct service *service, uint32_t device, struct guest *guest)
{
	service->guests.of_device[device] = guest;
	service->fabric->devices[device].has_guest = guest;
	service->fabric->guest_count += guest ? 1 : -1U;
	views_update_presence(&service->views, device);
	settle_host_address(service);
}

static bool is_free(struct service *service, uint32_t device)
{
	struct fabric *fabric = service->fabric;
	bool has_manager =
		service->subnet && !service->management.builtin_port &&
		subnet_get(service->subnet, fabric_subnet_port(fabric, port_id(device, 1)),
			   PORT_CAPABILITIES) &
			IBV_PORT_SM;

	return device_is_for_programs(&fabric->devices[device]) && !has_manager &&
	       !fabric_usage(fabric, device, RESOURCE_PD) &&
	       !fabric_usage(fabric, device, RESOURCE_CQ);
}

/* The first stays the host's, unless it has been chosen as a node. */
static int choose_device(const struct call *call)
{
	struct service *service = call->service;
	struct device_range devices = call_view(call)->sysfs.devices;
	uint32_t first = devices.first + (call_view(call) == &service->views.whole);
	uint32_t named = call->request.place - 1;

	if (fabric_is_cluster(service->fabric) || fabric_link(service->fabric)->has_streams)
		return refuse(-EOPNOTSUPP, "a guest needs RoCE or InfiniBand, and no cluster");
	if (call->request.place && (named < first || !device_range_has(devices, named)))
		return refuse(-EINVAL, "the first adapter is the host's");
	if (call->request.place)
		return is_free(service, named)
			       ? (int)named
			       : refuse(-EBUSY, "a program or another guest uses that adapter");
	for (uint32_t device = devices.first + devices.count; device-- > first;)
		if (is_free(service, device))
			return (int)device;
	return refuse(-EBUSY, "the fabric has no adapter to spare; %s",
		      service->fabric->settings.topology ? "choose a free one with --node"
							 : "start it with more --devices");
}

static void remember(struct guest *guest)
{
	const struct port *port = fabric_port(guest->service->fabric, guest->port);
	struct subnet *subnet = guest->service->subnet;

	guest->mtu = port->mtu;
	memcpy(guest->gids, port->gids, sizeof(guest->gids));
	if (!subnet)
		return;
	guest->capabilities = subnet_get(subnet, port->subnet_port, PORT_CAPABILITIES);
	memcpy(guest->description, subnet_node_of(subnet, port->subnet_port)->description,
	       sizeof(guest->description));
}

static int take_device(struct call *call)
{
	struct service *service = call->service;
	int device = call->client->guest ? -EALREADY : choose_device(call), pair[2];

	if (device < 0)
		return device;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair))
		return -errno;

	struct guest *guest = malloc(sizeof(*guest));

	if (guest)
		*guest = (struct guest){ { pair[0], 0, on_ready },
					 service,
					 port_id((uint32_t)device, 1) };
	if (!guest || watcher_set(service->networking.epoll, &guest->watcher, EPOLLIN)) {
		free(guest);
		os_close(&pair[0]);
		os_close(&pair[1]);
		return -ENOMEM;
	}
	service->cm.give_to_guest = give_from_ethernet;
	service->management.give_to_guest = give_from_subnet;
	remember(guest);
	hand_over(service, (uint32_t)device, call->client->guest = guest);
	set_port(guest, &(struct guest_port){ 0 });
	cm_report_removal(&service->cm, (uint32_t)device);
	call->reply->place = (uint32_t)device + 1;
	return call_give_fd_away(call, pair[1]);
}

void guest_requests_release(struct service *service, struct client *client)
{
	struct guest *guest = client->guest;

	if (!guest)
		return;
	set_port(guest, &(struct guest_port){ 0 });
	hand_over(service, port_id_device(guest->port), NULL);
	if (!service->subnet) {
		memcpy(fabric_port(service->fabric, guest->port)->gids, guest->gids,
		       sizeof(guest->gids));
		publish(service, guest->port);
	}
	watcher_set(service->networking.epoll, &guest->watcher, 0);
	os_close(&guest->watcher.fd);
	free(guest);
	client->guest = NULL;
}

const struct handler guest_requests[CONTROL_OPS] = {
	[CONTROL_GUEST] = { take_device, MEMBER },
	[CONTROL_GUEST_PORT] = { take_port, MEMBER, false, CONTROL_LENGTH(guest_port) },
	[CONTROL_GUEST_MAD] = { answer_mad, MEMBER, true, MAD_BYTES },
	[CONTROL_GUEST_TRAFFIC] = { give_traffic, MEMBER },
};
