/*
 * The requests by which a process joins, reaches its peers, and gets what the manager shares out.
 */
#include "manager/requests.h"

#include "manager/groups.h"
#include "manager/namespaces.h"
#include "net/sockets.h"
#include "util/os.h"

static int join(struct call *call)
{
	struct client *client = call->client;
	int ret = client->member ? -EALREADY
				 : members_join(&call->service->members, client->pid,
						call->received, &client->member);

	if (ret)
		return ret;

	struct member *member = &call->service->fabric->members[member_slot(client->member->id)];

	member->devices = call_view(call)->sysfs.devices;
	member->process = members_describe(client->member);
	member->run = call->request.join.run;
	member->one_shots_served = call->service->fabric->injections.one_shot_count;
	member->has_proc_mem = call->request.length && call->request.has_proc_mem;
	/* A PID that is the same here is of our namespace, and so of every other such member's. */
	member->has_process_vm =
		call->request.join.pid && call->request.join.pid == (uint32_t)client->pid;
	call->reply->member_id = client->member->id;
	return 0;
}

static int member(struct call *call)
{
	const struct member_entry *entry =
		members_find(&call->service->members, call->request.member_id);

	if (!entry)
		return -ESRCH;
	control_put(call->reply, process, members_describe(entry));
	*call->to_send = entry->fds;
	call->to_send->count = MEMBER_FD_PROC;
	return 0;
}

static int is_parked(struct call *call)
{
	call->reply->is_parked = members_is_parked(&call->service->members, call->request.visitor);
	return 0;
}

static int file_share(struct call *call)
{
	if (call->received->count != 1)
		return -EINVAL;
	return members_share_file(call->client->member, call->request.extent_id,
				  call->received->fd[0]);
}

static int recall(struct call *call)
{
	members_recall(&call->service->members, call->client->member, call->request.extent_id);
	return 0;
}

static int file_get(struct call *call)
{
	struct member_entry *entry =
		members_find(&call->service->members, call->request.file.member_id);

	return entry ? call_give_fd(call, members_file(entry, call->request.file.extent_id))
		     : -ESRCH;
}

static int memory_lend(struct call *call)
{
	return call->received->count == 1
		       ? members_lend_memory(call->client->member, call->received->fd[0])
		       : -EINVAL;
}

static int memory_get(struct call *call)
{
	const struct member_entry *entry =
		members_find(&call->service->members, call->request.member_id);

	return entry ? call_give_fd_away(call, members_open_memory(entry, call->client->member))
		     : -ESRCH;
}

static bool owns_qpn(const struct call *call)
{
	return call->request.qpn <= QPN_MASK &&
	       fabric_qpn_owner(call->service->fabric, call->request.qpn) ==
		       call->client->member->id;
}

static struct demux *demux_of(const struct call *call)
{
	return &call->service->networking.demuxes[call_host(call)];
}

static int change_group(struct call *call)
{
	struct fabric *fabric = call->service->fabric;
	bool attaches = call->request.code == CONTROL_GROUP_ATTACH;
	uint32_t qpn = call->request.qpn;
	union ibv_gid gid = call->request.gid;

	if (!owns_qpn(call))
		return -EINVAL;

	int ret = attaches ? groups_attach(fabric, &gid, qpn) : groups_detach(fabric, &gid, qpn);

	if (!ret)
		ret = demux_follow_group(demux_of(call), call->client->member->id, &gid);
	if (ret && attaches)
		groups_detach(fabric, &gid, qpn);
	return ret;
}

static int udp_receiver(struct call *call)
{
	if (!owns_qpn(call))
		return -EINVAL;

	int fd = demux_steer(demux_of(call), call->client->member->id, call->request.qpn);

	if (fd >= 0)
		proxy_ack_follow(&call->service->proxy_ack, call->client->member->id,
				 demux_of(call), fd);
	return call_give_fd(call, fd);
}

static int udp_sender(struct call *call)
{
	uint32_t host = call_host(call);

	return namespaces_enter(host)
		       ?: call_give_fd_away(
				  call,
				  sockets_open(call->request.is_ipv4 ? AF_INET : AF_INET6,
					       SOCK_DGRAM,
					       call->service->fabric->hosts[host].network.ifindex));
}

static int xrcd_open(struct call *call)
{
	SCOPED(os_close) int fd = message_take_fd(call->received, 0);
	return domains_open(&call->service->domains, call->client->member->id,
			    call->request.xrcd.device, &fd, call->request.xrcd.flags,
			    &call->reply->domain);
}

static int xrcd_close(struct call *call)
{
	domains_close(&call->service->domains, call->client->member->id, call->request.domain);
	return 0;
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
	call->reply->place = index;
	return 0;
}

const struct handler member_requests[CONTROL_OPS] = {
	[CONTROL_JOIN] = { join, GREETED },
	[CONTROL_MEMBER] = { member, GREETED },
	[CONTROL_IS_PARKED] = { is_parked, MEMBER },
	[CONTROL_FILE_SHARE] = { file_share, MEMBER },
	[CONTROL_RECALL] = { recall, MEMBER },
	[CONTROL_MEMORY_LEND] = { memory_lend, MEMBER },
	[CONTROL_MEMORY_GET] = { memory_get, MEMBER },
	[CONTROL_FILE_GET] = { file_get, MEMBER },
	[CONTROL_GROUP_ATTACH] = { change_group, MEMBER, .length = CONTROL_LENGTH(gid) },
	[CONTROL_GROUP_DETACH] = { change_group, MEMBER, .length = CONTROL_LENGTH(gid) },
	[CONTROL_UDP_RECEIVER] = { udp_receiver, MEMBER },
	[CONTROL_UDP_SENDER] = { udp_sender, MEMBER },
	[CONTROL_XRCD_OPEN] = { xrcd_open, MEMBER },
	[CONTROL_XRCD_CLOSE] = { xrcd_close, MEMBER },
	[CONTROL_INTERFACE] = { add_interface, GREETED },
};
