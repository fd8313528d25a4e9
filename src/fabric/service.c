#include "fabric/service.h"

#include "base/os.h"
#include "base/tokens.h"
#include "fabric/groups.h"
#include "fabric/nldev.h"
#include "fabric/topology.h"
#include "mgmt/cm_subnet.h"
#include "net/sockets.h"
#include "shm/flow.h"
#include "subnet/builtin.h"

#include "shm/tap.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct service_channel {
	struct cm_channel cm;
	struct client *client;
	struct list node;
	uint32_t id;
	int fd;
};

struct call {
	struct service *service;
	struct client *client;
	struct control_message request;
	struct control_message *reply;
	struct message_fds *received, *to_send;
};

static void port_changed(struct outside *outside)
{
	struct service *service = container_of(outside, struct service, outside);

	sysfs_update_port(&service->views.whole.sysfs, NETWORK_PORT);
	roster_ring_users(&service->roster, port_id_device(NETWORK_PORT));
}

void service_init(struct service *service, struct fabric *fabric, int fabric_fd, int directory_fd)
{
	service->fabric = service->roster.fabric = fabric;
	service->fabric_fd = fabric_fd;
	service->views.whole.sysfs =
		(struct sysfs){ directory_fd, fabric, NULL, { 0, fabric->device_count } };
	list_init(&service->domains.holds);
	cm_init(&service->cm, fabric, os_random());
	service->outside.port_changed = port_changed;
}

static void subnet_port_changed(struct management *management, uint32_t port, uint32_t changes)
{
	struct service *service = container_of(management, struct service, management);
	uint16_t id = subnet_end(service->subnet, port)->adapter_port;

	views_update_port(&service->views, port, changes);
	roster_ring_users(&service->roster, port_id_device(id));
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
	int epoll = service->outside.epoll, ret;

	service->subnet_fd = fd < 0 ? topology_of_adapters(service->fabric) : fd;
	service->subnet = service->views.whole.sysfs.subnet = subnet_map(service->subnet_fd);
	service->doorbell =
		(struct watcher){ eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), 0, on_doorbell };
	service->mad_files = (struct mad_files){ &service->management, &service->views, epoll };
	service->management.port_changed = subnet_port_changed;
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
	int ret = outside_open(&service->outside, service->fabric, &service->cm);

	if (ret ||
	    (fabric_is_infiniband(service->fabric) && (ret = open_subnet(service, subnet_fd))))
		return ret;
	return views_open(&service->views, service->subnet ? &service->management : NULL,
			  service->outside.epoll);
}

uint64_t service_advance(struct service *service, uint64_t now_ns)
{
	uint64_t deadline_ns = injector_advance(service, now_ns),
		 cm_ns = cm_advance(&service->cm, now_ns);

	if (!service->subnet)
		return min_u64(min_u64(deadline_ns, cm_ns),
			       outside_advance(&service->outside, now_ns));

	/* The CM may start timers for what it is given. */
	deadline_ns = min_u64(deadline_ns, management_advance(&service->management, now_ns));
	return min_u64(deadline_ns, cm_advance(&service->cm, now_ns));
}

static struct view *view_of(const struct call *call)
{
	return call->client->view ? call->client->view : &call->service->views.whole;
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

static void close_channel(struct service *service, struct service_channel *channel)
{
	cm_channel_fini(&service->cm, &channel->cm);
	table_remove(&service->channels, channel->id);
	list_remove(&channel->node);
	os_close(&channel->fd);
	free(channel);
}

void service_client_fini(struct service *service, struct client *client)
{
	if (client->member) {
		domains_close(&service->domains, client->member->id, 0);
		hub_release(&service->outside.hub, client->member->id);
		if (service->subnet)
			flows_settle(service->subnet, client->member->id);
		roster_leave(&service->roster, client->member);
	}
	list_for_each(struct service_channel, channel, &client->channels, node)
		close_channel(service, channel);
	if (client->view)
		views_release(&service->views, client->view);
	if (client->run)
		injector_release_run(service, client->run);
	if (client->tap)
		tap_set(service->fabric, client->tap - 1, -1);
	if (client->interface)
		memset(client->interface, 0, sizeof(*client->interface));
}

static int give_fd(struct call *call, int fd)
{
	if (fd < 0)
		return fd;
	*call->to_send = (struct message_fds){ 1, { fd } };
	return 0;
}

static int hello(struct call *call)
{
	const char *version = control_version();

	control_set_data(call->reply, version, strlen(version));
	call->reply->a = (uint32_t)getpid();
	if (call->request.length != strlen(version) ||
	    memcmp(call->request.data, version, call->request.length) != 0)
		return -EPROTONOSUPPORT;
	call->client->greeted = true;
	return give_fd(call, call->service->fabric_fd);
}

/* The caller watches the pidfd, which this leaves with it. */
static int hold(struct call *call)
{
	return call->received->count == 1 ? 0 : -EINVAL;
}

static int keep(struct call *call)
{
	call->service->kept = true;
	view_of(call)->holders++;
	return 0;
}

static int down(struct call *call)
{
	call->service->ended = true;
	call->reply->a = call->service->fabric->stray_findings;
	return 0;
}

static int join(struct call *call)
{
	struct client *client = call->client;
	int ret = client->member ? -EALREADY
				 : roster_join(&call->service->roster, client->pid, call->received,
					       &client->member);

	if (ret)
		return ret;

	struct member *member = &call->service->fabric->members[member_slot(client->member->id)];

	member->devices = view_of(call)->sysfs.devices;
	member->process = roster_describe(client->member);
	member->run = call->request.b;
	member->shots_served = call->service->fabric->injections.shot_count;
	member->gave_memory_fd = client->member->fds.count > MEMBER_FD_MEMORY;
	/* A PID that is the same here is of our namespace, and so of every other such member's. */
	member->has_process_vm = call->request.a && call->request.a == (uint32_t)client->pid;
	call->reply->a = client->member->id;
	return 0;
}

static int member(struct call *call)
{
	const struct roster_entry *entry = roster_find(&call->service->roster, call->request.a);

	if (!entry)
		return -ESRCH;

	struct process process = roster_describe(entry);

	control_set_data(call->reply, &process, sizeof(process));
	*call->to_send = entry->fds;
	return 0;
}

static int is_parked(struct call *call)
{
	call->reply->a = roster_is_parked(&call->service->roster, call->request.a);
	return 0;
}

static int file_share(struct call *call)
{
	if (call->received->count != 1)
		return -EINVAL;
	return roster_share_file(call->client->member, call->request.a, call->received->fd[0]);
}

static int file_unshare(struct call *call)
{
	roster_unshare_file(call->client->member, call->request.a);
	return 0;
}

static int file_get(struct call *call)
{
	struct roster_entry *entry = roster_find(&call->service->roster, call->request.a);

	return entry ? give_fd(call, roster_file(entry, call->request.b)) : -ESRCH;
}

static bool owns_qpn(const struct call *call)
{
	return call->request.a <= QPN_MASK &&
	       fabric_qpn_owner(call->service->fabric, call->request.a) == call->client->member->id;
}

static int change_group(struct call *call)
{
	struct fabric *fabric = call->service->fabric;
	bool attaches = call->request.code == CONTROL_GROUP_ATTACH;
	uint32_t qpn = call->request.a;
	union ibv_gid gid;

	if (call->request.length != sizeof(gid) || !owns_qpn(call))
		return -EINVAL;
	memcpy(gid.raw, call->request.data, sizeof(gid));

	int ret = attaches ? groups_attach(fabric, &gid, qpn) : groups_detach(fabric, &gid, qpn);

	if (!ret)
		ret = hub_follow_group(&call->service->outside.hub, call->client->member->id, &gid);
	if (ret && attaches)
		groups_detach(fabric, &gid, qpn);
	return ret;
}

static int udp_receiver(struct call *call)
{
	if (!owns_qpn(call))
		return -EINVAL;
	return give_fd(call, hub_steer(&call->service->outside.hub, call->client->member->id,
				       call->request.a));
}

/* For a descriptor that the service does not keep. */
static int give_fd_away(struct call *call, int fd)
{
	if (fd < 0)
		return fd;
	message_close_fds(call->received);
	*call->to_send = *call->received = (struct message_fds){ 1, { fd } };
	return 0;
}

static int udp_sender(struct call *call)
{
	return give_fd_away(call, sockets_open(call->request.a ? AF_INET : AF_INET6, SOCK_DGRAM,
					       call->service->fabric->network.ifindex));
}

static int xrcd_open(struct call *call)
{
	int fd = message_take_fd(call->received, 0);
	int ret = domains_open(&call->service->domains, call->client->member->id, call->request.a,
			       &fd, (int)call->request.b, &call->reply->a);

	os_close(&fd);
	return ret;
}

static int xrcd_close(struct call *call)
{
	domains_close(&call->service->domains, call->client->member->id, call->request.a);
	return 0;
}

static int netlink(struct call *call)
{
	return give_fd_away(call, nldev_answer(&call->service->roster, &call->service->cm,
					       &view_of(call)->sysfs, call->request.data,
					       call->request.length));
}

static int counters(struct call *call)
{
	struct service *service = call->service;
	const struct view *view = views_find(&service->views, call->request.a);
	struct port_traffic sum;

	if (!view)
		return -ENODEV;
	if (service->subnet)
		flows_settle(service->subnet, 0);
	else
		roster_sum_traffic(&service->roster, &sum);
	return sysfs_update_counters(&view->sysfs, service->subnet ? NULL : &sum);
}

static int choose_view(struct call *call)
{
	struct service *service = call->service;
	struct view *view;
	int ret = call->client->member ? -EALREADY
				       : views_hold(&service->views, call->request.a, &view);

	if (ret)
		return ret;
	if (call->client->view)
		views_release(&service->views, call->client->view);
	call->client->view = view;
	control_set_data(call->reply, &view->sysfs.devices, sizeof(view->sysfs.devices));
	*call->to_send = (struct message_fds){ 2, { service->subnet_fd, service->doorbell.fd } };
	return 0;
}

static int begin_run(struct call *call)
{
	if (!call->client->run)
		call->client->run = injector_begin_run(call->service);
	return (call->reply->a = call->client->run) ? 0 : -EUSERS;
}

static int inject(struct call *call)
{
	struct injection terms;

	if (call->request.length != sizeof(terms))
		return -EINVAL;
	memcpy(&terms, call->request.data, sizeof(terms));
	terms.aim.run = call->client->run;

	int ret = injector_add(call->service, &terms, os_now_ns());

	call->reply->a = call->service->fabric->injections.shot_count;
	return ret;
}

static int trigger(struct call *call)
{
	struct party party;

	if (call->request.length != sizeof(party))
		return -EINVAL;
	memcpy(&party, call->request.data, sizeof(party));
	return injector_trigger(call->service, call->request.a, &party, os_now_ns());
}

static int add_tap(struct call *call)
{
	uint32_t place = 0;

	if (call->received->count != 1 || call->client->tap)
		return -EINVAL;
	while (tap_descriptor(place) >= 0)
		place++;
	if (place == MAX_TAPS)
		return -EUSERS;
	tap_set(call->service->fabric, place, message_take_fd(call->received, 0));
	call->client->tap = place + 1;
	call->reply->a = place;
	return 0;
}

static int get_tap(struct call *call)
{
	return tap_descriptor(call->request.a) < 0 ? -ENOENT
						   : give_fd(call, tap_descriptor(call->request.a));
}

static int add_interface(struct call *call)
{
	struct fabric *fabric = call->service->fabric;
	uint32_t index = 0;

	while (index < MAX_INTERFACES && fabric->interfaces[index].pid)
		index++;
	if (index == MAX_INTERFACES || call->client->interface)
		return -ENOSPC;
	call->client->interface = &fabric->interfaces[index];
	call->client->interface->pid = call->client->pid ? call->client->pid : -1;
	mark_raise(&fabric->interface_end, index + 1);
	call->reply->a = index;
	return 0;
}

static bool sees_port(const struct call *call, uint16_t id)
{
	return device_range_has(view_of(call)->sysfs.devices, port_id_device(id)) &&
	       port_id_number(id) <= call->service->fabric->devices[port_id_device(id)].port_count;
}

static int add_partition(struct call *call)
{
	uint16_t id = (uint16_t)call->request.a;

	if (!sees_port(call, id))
		return -ENODEV;
	return builtin_add_pkey(&call->service->management,
				fabric_subnet_port(call->service->fabric, id),
				(uint16_t)call->request.b);
}

static int mad_open(struct call *call)
{
	uint16_t id = (uint16_t)call->request.a;

	if (!sees_port(call, id))
		return -ENODEV;
	return give_fd_away(call, mad_files_open(&call->service->mad_files, view_of(call), id,
						 call->request.b, &call->reply->a));
}

static int mad_add(struct call *call)
{
	struct ib_user_mad_reg_req2 request;

	if (call->request.length != sizeof(request))
		return -EINVAL;
	memcpy(&request, call->request.data, sizeof(request));

	int id = mad_files_add_agent(&call->service->mad_files, call->request.a, &request);

	call->reply->a = (uint32_t)id;
	return id < 0 ? id : 0;
}

static int mad_remove(struct call *call)
{
	return mad_files_remove_agent(&call->service->mad_files, call->request.a, call->request.b);
}

static void count_event(struct cm_channel *cm_channel, int change)
{
	int fd = container_of(cm_channel, struct service_channel, cm)->fd;

	if (change > 0)
		tokens_add(fd);
	else
		tokens_withdraw(fd);
}

static int cm_open(struct call *call)
{
	int fd = tokens_create();

	if (fd < 0)
		return fd;

	struct service_channel *channel = malloc(sizeof(*channel));
	int id = channel ? table_add(&call->service->channels, channel, TABLE_CAPACITY) : -ENOMEM;

	if (id < 0) {
		free(channel);
		os_close(&fd);
		return id;
	}
	cm_channel_init(&channel->cm, count_event);
	channel->cm.member_id = call->client->member ? call->client->member->id : 0;
	channel->cm.devices = view_of(call)->sysfs.devices;
	channel->cm.namespace = call->request.a;
	channel->client = call->client;
	channel->id = call->reply->a = (uint32_t)id;
	channel->fd = fd;
	list_append(&call->client->channels, &channel->node);
	return give_fd(call, fd);
}

static struct service_channel *own_channel(const struct call *call)
{
	struct service_channel *channel = table_get(&call->service->channels, call->request.a);

	return channel && channel->client == call->client ? channel : NULL;
}

static int cm_close(struct call *call)
{
	struct service_channel *channel = own_channel(call);

	if (!channel)
		return -EBADF;
	close_channel(call->service, channel);
	return 0;
}

static int cm_command(struct call *call)
{
	struct service_channel *channel = own_channel(call);
	struct cm_command command;
	union cm_response response;

	if (!channel)
		return -EBADF;
	memset(&command, 0, sizeof(command));
	memcpy(&command, call->request.data, min_u64(call->request.length, sizeof(command)));

	int length =
		cm_execute(&call->service->cm, &channel->cm, &command, call->request.b, &response);

	if (length < 0)
		return length;
	control_set_data(call->reply, &response, (size_t)length);
	return 0;
}

static int cm_stream(struct call *call)
{
	const struct service_channel *channel = own_channel(call);
	struct stream_terms terms;
	int fd = channel ? streams_hand_over(&call->service->cm, &channel->cm, call->request.b,
					     &terms)
			 : -EBADF;

	if (fd >= 0)
		control_set_data(call->reply, &terms, sizeof(terms));
	return give_fd(call, fd);
}

static int cm_listener(struct call *call)
{
	struct control_listener listener;
	struct cm_channel *channel =
		cm_next_listener(&call->service->cm, &call->request.a, &listener);

	if (!channel)
		return -ENOENT;
	listener.pid = container_of(channel, struct service_channel, cm)->client->pid;
	call->reply->a = call->request.a;
	control_set_data(call->reply, &listener, sizeof(listener));
	return 0;
}

enum standing { ANYONE, GREETED, MEMBER };

/* Any version may end a fabric, and a program that only reads sysfs has no need to greet. */
static const struct {
	int (*handle)(struct call *call);
	enum standing needs;
	bool needs_subnet;
} handlers[CONTROL_OPS] = {
	[CONTROL_HELLO] = { hello, ANYONE },
	[CONTROL_DOWN] = { down, ANYONE },
	[CONTROL_HOLD] = { hold, GREETED },
	[CONTROL_KEEP] = { keep, GREETED },
	[CONTROL_JOIN] = { join, GREETED },
	[CONTROL_MEMBER] = { member, GREETED },
	[CONTROL_IS_PARKED] = { is_parked, MEMBER },
	[CONTROL_FILE_SHARE] = { file_share, MEMBER },
	[CONTROL_FILE_UNSHARE] = { file_unshare, MEMBER },
	[CONTROL_FILE_GET] = { file_get, MEMBER },
	[CONTROL_GROUP_ATTACH] = { change_group, MEMBER },
	[CONTROL_GROUP_DETACH] = { change_group, MEMBER },
	[CONTROL_COUNTERS] = { counters, ANYONE },
	[CONTROL_CM_OPEN] = { cm_open, GREETED },
	[CONTROL_CM_CLOSE] = { cm_close, GREETED },
	[CONTROL_CM_COMMAND] = { cm_command, GREETED },
	[CONTROL_CM_LISTENER] = { cm_listener, GREETED },
	[CONTROL_CM_STREAM] = { cm_stream, MEMBER },
	[CONTROL_UDP_RECEIVER] = { udp_receiver, MEMBER },
	[CONTROL_UDP_SENDER] = { udp_sender, MEMBER },
	[CONTROL_XRCD_OPEN] = { xrcd_open, MEMBER },
	[CONTROL_XRCD_CLOSE] = { xrcd_close, MEMBER },
	[CONTROL_NETLINK] = { netlink, GREETED },
	[CONTROL_VIEW] = { choose_view, GREETED, true },
	[CONTROL_RUN] = { begin_run, GREETED },
	[CONTROL_INJECT] = { inject, GREETED },
	[CONTROL_TRIGGER] = { trigger, MEMBER },
	[CONTROL_TAP] = { add_tap, GREETED },
	[CONTROL_TAP_GET] = { get_tap, MEMBER },
	[CONTROL_MAD_OPEN] = { mad_open, GREETED, true },
	[CONTROL_MAD_ADD] = { mad_add, GREETED, true },
	[CONTROL_MAD_REMOVE] = { mad_remove, GREETED, true },
	[CONTROL_INTERFACE] = { add_interface, GREETED },
	[CONTROL_PARTITION] = { add_partition, GREETED, true },
};

void service_handle(struct service *service, struct client *client, struct exchange *exchange)
{
	struct call call = { service,
			     client,
			     exchange->message,
			     &exchange->message,
			     &exchange->received,
			     &exchange->to_send };
	enum standing standing = client->member ? MEMBER : client->greeted ? GREETED : ANYONE;
	uint32_t op = (uint32_t)call.request.code;

	memset(call.reply, 0, CONTROL_HEADER_BYTES);
	exchange->to_send.count = 0;
	explain_forget();
	if (op >= CONTROL_OPS || (handlers[op].needs_subnet && !service->subnet))
		call.reply->code = -EOPNOTSUPP;
	else
		call.reply->code =
			standing < handlers[op].needs ? -EPERM : handlers[op].handle(&call);
	if (call.reply->code && !call.reply->length && explain_has_reason())
		control_set_data(call.reply, explain_reason(), strlen(explain_reason()));
}
