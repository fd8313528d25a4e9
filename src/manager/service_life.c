#include "manager/service_life.h"

#include "ipc/capture_feed.h"
#include "ipc/route_counter.h"
#include "manager/cm/cm_subnet.h"
#include "manager/ib/dispatch.h"
#include "manager/injector.h"
#include "manager/mounts.h"
#include "manager/requests.h"
#include "manager/topology.h"
#include "util/os.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

static void port_changed(struct networking *networking)
{
	struct service *service = container_of(networking, struct service, networking);

	views_show_port(&service->views, port_id(0, 1));
	members_ring_users(&service->members, 0);
}

void service_init(struct service *service, struct fabric *fabric, int fabric_fd, int directory_fd)
{
	service->fabric = service->members.fabric = fabric;
	service->fabric_fd = fabric_fd;
	service->cluster_doorbell = -1;
	service->views.whole.sysfs =
		(struct sysfs){ directory_fd, fabric, NULL, { 0, fabric->device_count } };
	list_init(&service->domains.holds);
	cm_init(&service->cm, fabric, os_random());
	service->networking.port_changed = port_changed;
}

static void subnet_port_changed(struct management *management, uint32_t port, uint32_t changes)
{
	struct service *service = container_of(management, struct service, management);
	uint16_t id = subnet_end(service->subnet, port)->adapter_port;

	views_update_port(&service->views, port, changes);
	members_ring_users(&service->members, port_id_device(id));
	if (changes & (1U << CHANGE_LID | 1U << CHANGE_REGISTRATION) ||
	    fabric_port(service->fabric, id)->state != IBV_PORT_ACTIVE)
		cm_subnet_lose_groups(&service->cm, id);
}

/* The loop has only to wake. */
static void on_doorbell(struct watcher *doorbell)
{
	eventfd_t rings;

	eventfd_read(doorbell->fd, &rings);
}

static int open_subnet(struct service *service, int fd)
{
	int epoll = service->networking.epoll, ret;

	service->subnet_fd = fd < 0 ? topology_of_adapters(service->fabric) : fd;
	if (service->subnet_fd < 0)
		return service->subnet_fd;
	service->subnet = service->views.whole.sysfs.subnet = subnet_map(service->subnet_fd);
	service->doorbell =
		(struct watcher){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), 0, on_doorbell };
	service->mad_files = (struct mad_files){ &service->management, &service->views, epoll };
	service->management.port_changed = subnet_port_changed;
	if (service->doorbell.fd < 0)
		return -errno;
	if (!service->subnet)
		return -ENOMEM;
	if ((ret = watcher_set(epoll, &service->doorbell, EPOLLIN)) ||
	    (ret = management_init(&service->management, service->fabric, service->subnet)))
		return ret;
	views_place(service->fabric, service->subnet);
	return cm_subnet_start(&service->cm, &service->management);
}

int service_open(struct service *service, int subnet_fd)
{
	int ret = networking_open(&service->networking, service->fabric, &service->cm);

	if (ret ||
	    (ret = proxy_ack_open(&service->proxy_ack, &service->members,
				  service->networking.epoll)) ||
	    (fabric_link(service->fabric)->has_subnet && (ret = open_subnet(service, subnet_fd))))
		return ret;
	return views_open(&service->views, service->subnet ? &service->management : NULL,
			  service->networking.epoll);
}

uint64_t service_advance(struct service *service, uint64_t now_ns)
{
	uint64_t deadline_ns = injector_advance(service, now_ns),
		 cm_ns = cm_advance(&service->cm, now_ns);

	deadline_ns = min_u64(deadline_ns, proxy_ack_advance(&service->proxy_ack, now_ns));
	deadline_ns = min_u64(deadline_ns, mounts_advance(service, now_ns));
	if (!service->subnet)
		return min_u64(min_u64(deadline_ns, cm_ns),
			       networking_advance(&service->networking, now_ns));

	/* The CM may start timers for what it is given. */
	deadline_ns = min_u64(deadline_ns, management_advance(&service->management, now_ns));
	return min_u64(deadline_ns, cm_advance(&service->cm, now_ns));
}

void service_client_init(struct client *client, pid_t pid)
{
	*client = (struct client){ .pid = pid };
	list_init(&client->channels);
}

void service_client_imitate(struct service *service, struct client *client,
			    const struct client *model)
{
	if ((client->view = model->view))
		client->view->holders++;
	if ((client->run = model->run))
		injector_hold_run(service, client->run);
}

void service_client_fini(struct service *service, struct client *client)
{
	if (client->member) {
		domains_close(&service->domains, client->member->id, 0);
		proxy_ack_see_off(&service->proxy_ack, client->member);
		demux_release(&service->networking.demuxes[host_of_device(
				      service->fabric,
				      service->fabric->members[member_slot(client->member->id)]
					      .devices.first)],
			      client->member->id);
		if (service->subnet)
			route_counters_settle(service->subnet, client->member->id);
		members_leave(&service->members, client->member);
		service->mounts_due_ns = 0;
	}
	cm_requests_close_channels(service, client);
	guest_requests_release(service, client);
	if (client->view)
		views_release(&service->views, client->view);
	if (client->run)
		injector_release_run(service, client->run);
	debug_requests_end_reading(service, client);
	if (client->capture)
		capture_set(service->fabric, client->capture - 1, -1);
	if (client->interface)
		memset(client->interface, 0, sizeof(*client->interface));
}
