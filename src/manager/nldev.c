#include "manager/nldev.h"

#include "abi/identity.h"
#include "util/os.h"

#include <rdma/rdma_netlink.h>

static bool is_dump(const struct nldev_call *call)
{
	return call->header.nlmsg_flags & NLM_F_DUMP;
}

static struct device *device_of(const struct nldev_call *call)
{
	return &call->members->fabric->devices[call->device];
}

void nldev_begin(struct nldev_call *call)
{
	netlink_begin(&call->reply, call->header.nlmsg_type, is_dump(call) ? NLM_F_MULTI : 0,
		      call->header.nlmsg_seq);
	netlink_put_as(&call->reply, RDMA_NLDEV_ATTR_DEV_INDEX, uint32_t, call->device);
	netlink_put_text(&call->reply, RDMA_NLDEV_ATTR_DEV_NAME, device_of(call)->name);
	if (call->port)
		netlink_put_as(&call->reply, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, call->port);
}

void nldev_send(struct nldev_call *call)
{
	fwrite(&call->reply, 1, call->reply.header.nlmsg_len, call->replies);
}

static int describe_device(struct nldev_call *call)
{
	const struct fabric *fabric = call->members->fabric;
	struct netlink_message *reply = &call->reply;

	nldev_begin(call);
	netlink_put_as(reply, RDMA_NLDEV_ATTR_PORT_INDEX, uint32_t, device_of(call)->port_count);
	netlink_put_as(reply, RDMA_NLDEV_ATTR_CAP_FLAGS, uint64_t,
		       fabric_link(fabric)->device_capabilities);
	netlink_put_text(reply, RDMA_NLDEV_ATTR_FW_VERSION, FIRMWARE_VERSION);
	netlink_put_as(reply, RDMA_NLDEV_ATTR_NODE_GUID, uint64_t, be64toh(device_of(call)->guid));
	netlink_put_as(reply, RDMA_NLDEV_ATTR_SYS_IMAGE_GUID, uint64_t,
		       field_get64(identity_node(call->view->subnet, device_of(call)).info,
				   NODE_SYSTEM_GUID));
	netlink_put_as(reply, RDMA_NLDEV_ATTR_DEV_NODE_TYPE, uint8_t,
		       fabric_link(fabric)->node_type);
	netlink_put_text(reply, RDMA_NLDEV_ATTR_DEV_PROTOCOL,
			 fabric_link(fabric)->netlink_protocol);
	nldev_send(call);
	return 0;
}

static int describe_port(struct nldev_call *call)
{
	const struct port *port = &device_of(call)->ports[call->port - 1];
	struct netlink_message *reply = &call->reply;
	struct port_facts facts = identity_port(call->view->fabric, call->view->subnet, port);

#define PUT(attribute, type, field) \
	netlink_put_as(reply, RDMA_NLDEV_ATTR_##attribute, type, field_get64(facts.info, field))
	nldev_begin(call);
	PUT(PORT_STATE, uint8_t, PORT_STATE);
	PUT(PORT_PHYS_STATE, uint8_t, PORT_PHYSICAL_STATE);
	if (call->view->subnet) {
		PUT(CAP_FLAGS, uint64_t, PORT_CAPABILITIES);
		PUT(SUBNET_PREFIX, uint64_t, PORT_GID_PREFIX);
		PUT(LID, uint32_t, PORT_LID);
		PUT(SM_LID, uint32_t, PORT_SM_LID);
		PUT(LMC, uint8_t, PORT_LMC);
	} else {
		netlink_put_as(reply, RDMA_NLDEV_ATTR_NDEV_INDEX, uint32_t, port->gids[0].ifindex);
		netlink_put_text(reply, RDMA_NLDEV_ATTR_NDEV_NAME, port->netdev);
	}
#undef PUT
	nldev_send(call);
	return 0;
}

static void put_counter(struct netlink_message *reply, const char *name, uint64_t value)
{
	size_t entry = netlink_open(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);

	netlink_put_text(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME, name);
	netlink_put_as(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE, uint64_t, value);
	netlink_close(reply, entry);
}

/* Queue pairs have no counters of their own to bind, so a list of those is empty. */
static int describe_counters(struct nldev_call *call)
{
	const struct port *port = &device_of(call)->ports[call->port - 1];
	struct netlink_message *reply = &call->reply;
	struct port_traffic sum;
	const struct traffic *traffic = &sum.of[port_id(call->device, call->port)];

	if (is_dump(call))
		return 0;
	members_sum_traffic(call->members, &sum);
	nldev_begin(call);
	netlink_put_as(reply, RDMA_NLDEV_ATTR_STAT_MODE, uint32_t, RDMA_COUNTER_MODE_NONE);

	size_t table = netlink_open(reply, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);

	put_counter(reply, "bytes_out", traffic->out_bytes);
	put_counter(reply, "packets_out", traffic->out_packets);
	put_counter(reply, "bytes_in", traffic->in_bytes);
	put_counter(reply, "packets_in", traffic->in_packets);
	put_counter(reply, "out_of_buffer", port->receive_drops);
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		put_counter(reply, counter_name(counter), port->counters[counter]);
	netlink_close(reply, table);
	nldev_send(call);
	return 0;
}

static int describe_system(struct nldev_call *call)
{
	netlink_begin(&call->reply, call->header.nlmsg_type, 0, call->header.nlmsg_seq);
	netlink_put_as(&call->reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, uint8_t, 1);
	netlink_put_as(&call->reply, RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK, uint8_t, 1);
	nldev_send(call);
	return 0;
}

static int for_ports(struct nldev_call *call, int (*describe)(struct nldev_call *call))
{
	if (call->port)
		return describe(call);
	for (call->port = 1; call->port <= device_of(call)->port_count; call->port++)
		describe(call);
	call->port = 0;
	return 0;
}

static int answer_for_device(struct nldev_call *call)
{
	switch (RDMA_NL_GET_OP(call->header.nlmsg_type)) {
	case RDMA_NLDEV_CMD_GET:
		return describe_device(call);
	case RDMA_NLDEV_CMD_PORT_GET:
		return for_ports(call, describe_port);
	case RDMA_NLDEV_CMD_STAT_GET:
		return for_ports(call, describe_counters);
	case RDMA_NLDEV_CMD_RES_GET:
		return nldev_sum_resources(call);
	default:
		return nldev_list_resources(call);
	}
}

static int answer(struct nldev_call *call)
{
	struct device_range devices = call->view->devices;
	int ret = 0;

	if (RDMA_NL_GET_CLIENT(call->header.nlmsg_type) != RDMA_NL_NLDEV)
		return -EINVAL;
	if (RDMA_NL_GET_OP(call->header.nlmsg_type) == RDMA_NLDEV_CMD_SYS_GET)
		return describe_system(call);
	if (netlink_find(call->request, call->length, RDMA_NLDEV_ATTR_DEV_INDEX, &call->device)) {
		netlink_find(call->request, call->length, RDMA_NLDEV_ATTR_PORT_INDEX, &call->port);
		return device_range_has(devices, call->device) &&
				       call->port <= device_of(call)->port_count
			       ? answer_for_device(call)
			       : -EINVAL;
	}
	for (call->device = devices.first; !ret && device_range_has(devices, call->device);
	     call->device++)
		ret = answer_for_device(call);
	return ret;
}

int nldev_answer(struct members *members, struct cm *cm, const struct sysfs *view,
		 const uint8_t *request, size_t length)
{
	struct nldev_call call = { members, cm, view, request, length };

	if (length < sizeof(call.header))
		return -EINVAL;
	memcpy(&call.header, request, sizeof(call.header));

	int fd = memfd_create("softhca-netlink", MFD_CLOEXEC), result = -ENOMEM;

	call.replies = fd < 0 ? NULL : fdopen(fd, "w");
	if (!call.replies) {
		os_close(&fd);
		return result;
	}

	struct nlmsgerr outcome = { answer(&call), call.header };

	netlink_begin(&call.reply, is_dump(&call) && !outcome.error ? NLMSG_DONE : NLMSG_ERROR, 0,
		      call.header.nlmsg_seq);
	memcpy(call.reply.body, &outcome, sizeof(outcome));
	call.reply.header.nlmsg_len += sizeof(outcome);
	nldev_send(&call);
	if (!fflush(call.replies) && (result = dup(fd)) < 0)
		result = -errno;
	fclose(call.replies);
	return result;
}
