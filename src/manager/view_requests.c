/* The requests about the adapters that a client sees: their counters, netlink, and MAD devices. */
#include "manager/requests.h"

#include "ipc/route_counter.h"
#include "manager/ib/builtin.h"
#include "manager/nldev.h"
#include "util/os.h"

static int netlink(struct call *call)
{
	return call_give_fd_away(call, nldev_answer(&call->service->members, &call->service->cm,
						    &call_view(call)->sysfs, call->request.data,
						    call->request.length));
}

static int counters(struct call *call)
{
	struct service *service = call->service;
	const struct view *view = views_find(&service->views, call->request.node);
	struct port_traffic sum;

	if (!view)
		return -ENODEV;
	if (service->subnet)
		route_counters_settle(service->subnet, 0);
	else
		members_sum_traffic(&service->members, &sum);
	return sysfs_update_counters(&view->sysfs, service->subnet ? NULL : &sum);
}

static int tree(struct call *call)
{
	struct view *view = views_find(&call->service->views, call->request.tree.node);
	enum model model = call->request.tree.model;

	if (!view || model >= MODELS)
		return -ENODEV;
	return views_build(&call->service->views, view, model)
		       ?: call_give_fd_away(call,
					    os_open(view->sysfs.directory_fd, models[model].tree,
						    O_PATH | O_DIRECTORY));
}

static int mount_tree(struct call *call)
{
	struct view *view = views_find(&call->service->views, call->request.tree.node);

	if (!view || call->request.tree.model >= MODELS)
		return -ENODEV;
	view->is_mounted = true;
	call->service->mount_count++;
	call->service->mounts_due_ns = 0;
	return views_build(&call->service->views, view, call->request.tree.model);
}

/* The host's view is held for good. */
static int add_host(struct call *call)
{
	struct service *service = call->service;
	uint32_t host = call->request.node - 1;
	struct view *view;

	if (host >= service->fabric->settings.host_count || call->received->count != HOST_FDS ||
	    service->fabric->hosts[host].network.namespace)
		return -EINVAL;
	os_close(&service->cluster_doorbell);
	service->cluster_doorbell = message_take_fd(call->received, HOST_FD_DOORBELL);
	return networking_add_host(&service->networking, host,
				   message_take_fd(call->received, HOST_FD_NAMESPACE))
		       ?: views_hold(&service->views, call->request.node, &view);
}

static int totals(struct call *call)
{
	uint32_t node = call->request.node;

	if (node ? node > call->service->fabric->settings.host_count : !call->client->run)
		return -EINVAL;
	control_put(call->reply, totals,
		    members_sum_totals(
			    &call->service->members,
			    (struct totals_scope){ node ? 0 : call->client->run, node - 1 }));
	return 0;
}

static int choose_view(struct call *call)
{
	struct service *service = call->service;
	struct view *view;
	int ret = call->client->member ? -EALREADY
				       : views_hold(&service->views, call->request.node, &view);

	if (ret)
		return ret;
	if (call->client->view)
		views_release(&service->views, call->client->view);
	call->client->view = view;
	control_put(call->reply, devices, view->sysfs.devices);
	if (service->subnet)
		*call->to_send =
			(struct message_fds){ 2, { service->subnet_fd, service->doorbell.fd } };
	return 0;
}

static bool sees_port(const struct call *call, uint16_t id)
{
	return device_range_has(call_view(call)->sysfs.devices, port_id_device(id)) &&
	       port_id_number(id) <= call->service->fabric->devices[port_id_device(id)].port_count;
}

static int add_partition(struct call *call)
{
	uint16_t id = (uint16_t)call->request.partition.port;

	if (!sees_port(call, id))
		return -ENODEV;
	if (call->request.partition.pkey > UINT16_MAX ||
	    !(call->request.partition.pkey & ~(uint32_t)PKEY_FULL_MEMBER))
		return -EINVAL;
	return builtin_add_pkey(&call->service->management,
				fabric_subnet_port(call->service->fabric, id),
				(uint16_t)call->request.partition.pkey);
}

static int mad_open(struct call *call)
{
	uint16_t id = (uint16_t)call->request.mad_open.port;

	if (!sees_port(call, id))
		return -ENODEV;
	return call_give_fd_away(call, mad_files_open(&call->service->mad_files, call_view(call),
						      id, call->request.mad_open.is_issm,
						      &call->reply->mad.file));
}

static int mad_add(struct call *call)
{
	int id = mad_files_add_agent(&call->service->mad_files, call->request.mad.file,
				     (const void *)call->request.data);

	call->reply->mad.agent = (uint32_t)id;
	return id < 0 ? id : 0;
}

static int mad_remove(struct call *call)
{
	return mad_files_remove_agent(&call->service->mad_files, call->request.mad.file,
				      call->request.mad.agent);
}

const struct handler view_requests[CONTROL_OPS] = {
	[CONTROL_NETLINK] = { netlink, GREETED },
	[CONTROL_COUNTERS] = { counters, ANYONE },
	[CONTROL_TREE] = { tree, ANYONE },
	[CONTROL_MOUNT] = { mount_tree, GREETED },
	[CONTROL_HOST] = { add_host, GREETED },
	[CONTROL_TOTALS] = { totals, GREETED },
	[CONTROL_VIEW] = { choose_view, GREETED },
	[CONTROL_PARTITION] = { add_partition, GREETED, true },
	[CONTROL_MAD_OPEN] = { mad_open, GREETED, true },
	[CONTROL_MAD_ADD] = { mad_add, GREETED, true, sizeof(struct ib_user_mad_reg_req2) },
	[CONTROL_MAD_REMOVE] = { mad_remove, GREETED, true },
};
