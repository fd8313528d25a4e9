/* IDs and channels, and the dispatch of commands. */
#include "manager/cm/cm_private.h"

#define MAX_ACK_TIMEOUT 31

void cm_init(struct cm *cm, struct fabric *fabric, uint64_t seed)
{
	memset(cm, 0, sizeof(*cm));
	cm->fabric = fabric;
	cm->random = seed;
	cm->protocol = &cm_infiniband;
	list_init(&cm->channels);
	list_init(&cm->local_mads);
	for (size_t i = 0; i < CM_BUCKETS; i++) {
		list_init(&cm->bound[i]);
		list_init(&cm->requested[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(cm->timers); i++)
		list_init(&cm->timers[i]);
}

uint32_t cm_random(struct cm *cm)
{
	cm->random = cm->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (uint32_t)(cm->random >> 32);
}

void cm_channel_init(struct cm *cm, struct cm_channel *channel,
		     void (*count_event)(struct cm_channel *, int))
{
	list_append(&cm->channels, &channel->node);
	list_init(&channel->ids);
	list_init(&channel->events);
	channel->count_event = count_event;
	channel->draws = channel->address_count = 0;
}

void cm_channel_fini(struct cm *cm, struct cm_channel *channel)
{
	/* A listener comes before the IDs of its unread requests, and destroys them with itself. */
	while (!list_empty(&channel->ids))
		cm_id_destroy(cm, container_of(channel->ids.next, struct cm_id, channel_node));
	list_remove(&channel->node);
	cm_deliver_local(cm);
}

struct cm_id *cm_id_create(struct cm *cm, struct cm_channel *channel, uint16_t port_space,
			   bool is_datagram)
{
	struct cm_id *id = malloc(sizeof(*id));
	int number = id ? table_add(&cm->ids, id, CM_MAX_IDS) : refuse_memory("an ID");

	if (number < 0) {
		free(id);
		return NULL;
	}
	*id = (struct cm_id){ .number = (uint32_t)number,
			      .channel = channel,
			      .devices = channel->devices,
			      .namespace = channel->namespace,
			      .port_space = port_space,
			      .is_datagram = is_datagram,
			      .qp_type = is_datagram ? IBV_QPT_UD : IBV_QPT_RC,
			      .ack_timeout = cm->protocol->ack_timeout,
			      .psn = cm_random(cm) & 0xffffff };
	/* Hard to guess, never 0, and still an index. */
	id->local_id = (cm_random(cm) % (CM_MAX_IDS - 1) + 1) * CM_MAX_IDS + id->number;
	list_init(&id->requested_node);
	list_init(&id->bound_node);
	list_init(&id->timer_node);
	list_init(&id->joins);
	list_init(&id->events);
	list_append(&channel->ids, &id->channel_node);
	return id;
}

static void leave_group(struct cm *cm, struct cm_join *join)
{
	if (cm->management)
		cm_subnet_leave(cm, join);
	cm_event_purge(cm, join->id, join);
	list_remove(&join->node);
	table_remove(&cm->joins, join->number);
	free(join);
}

void cm_id_free(struct cm *cm, struct cm_id *id)
{
	cm_settle(cm, id);
	list_remove(&id->timer_node);
	list_remove(&id->requested_node);
	table_remove(&cm->ids, id->number);
	free(id);
}

void cm_id_destroy(struct cm *cm, struct cm_id *id)
{
	list_remove(&id->channel_node);
	list_remove(&id->bound_node);
	cm->protocol->hang_up(cm, id);
	list_for_each(struct cm_join, join, &id->joins, node)
		leave_group(cm, join);
	cm_event_purge(cm, id, NULL);
	id->channel = NULL;
	id->uid = 0;
	if (!id->is_remote || list_empty(&id->timer_node))
		cm_id_free(cm, id);
}

static int create_id(struct cm *cm, struct cm_channel *channel,
		     const struct rdma_ucm_create_id *command, union cm_response *response)
{
	bool is_datagram = command->ps == RDMA_PS_UDP || command->ps == RDMA_PS_IPOIB ||
			   (command->ps == RDMA_PS_IB && command->qp_type == IBV_QPT_UD);

	if (!is_datagram && command->ps != RDMA_PS_TCP && command->ps != RDMA_PS_IB)
		return refuse(-EINVAL, "port space %#x is unknown", command->ps);
	if (fabric_link(cm->fabric)->has_streams && command->ps != RDMA_PS_TCP)
		return refuse(-EOPNOTSUPP, "the port space is %#x, and iWARP has only RDMA_PS_TCP",
			      command->ps);

	struct cm_id *id = cm_id_create(cm, channel, command->ps, is_datagram);

	if (!id)
		return refuse(-ENOMEM, "the fabric has its %d IDs already", CM_MAX_IDS);
	id->uid = command->uid;
	if (command->ps == RDMA_PS_IB && command->qp_type)
		id->qp_type = command->qp_type;
	response->created.id = id->number;
	return sizeof(response->created);
}

static union ip_address address_of(const struct sockaddr_in6 *given)
{
	union ip_address address = { .in6 = *given };

	if (given->sin6_family == AF_INET)
		memset((char *)&address + offsetof(struct sockaddr_in, sin_zero), 0,
		       sizeof(address) - offsetof(struct sockaddr_in, sin_zero));
	return address;
}

struct cm_event *cm_report_join(struct cm_join *join, int error)
{
	struct cm_event *event = cm_event_queue(
		join->id, error ? CM_EVENT_MULTICAST_ERROR : CM_EVENT_MULTICAST_JOIN, error);

	if (!event)
		return NULL;
	event->join = join;
	event->body.uid = join->uid;
	event->body.id = join->number;
	event->body.param.ud =
		(struct rdma_ucm_ud_param){ .qp_num = QPN_MULTICAST,
					    .qkey = CM_UDP_QKEY,
					    .ah_attr = cm_ah_attr(join->id, &join->gid) };
	return event;
}

static int join_group(struct cm *cm, struct cm_id *id, const struct rdma_ucm_join_ip_mcast *command,
		      union cm_response *response)
{
	union ip_address address = address_of(&command->addr);
	union ibv_gid gid;

	if (!id->is_datagram || !id->port || id->state == CM_LISTENING ||
	    id->state > CM_ROUTE_RESOLVED)
		return cm_refuse_state(id, "for datagrams, and bound to a device");
	if (!cm_multicast_gid(&address, &gid))
		return refuse(-EINVAL, "%s is no multicast address", gid_to_text(&gid).text);

	struct cm_join *join = malloc(sizeof(*join));
	int number = join ? table_add(&cm->joins, join, CM_MAX_IDS) : refuse_memory("a group");

	if (number < 0) {
		free(join);
		return refuse_memory("a group");
	}
	*join = (struct cm_join){
		.id = id, .number = (uint32_t)number, .uid = command->uid, .gid = gid
	};
	list_append(&id->joins, &join->node);
	if (cm->management) {
		join->gid = cm_subnet_group(cm, id, gid);
		cm_subnet_join(cm, join);
	} else if (!cm_report_join(join, 0)) {
		leave_group(cm, join);
		return refuse_memory("an event");
	}
	response->created.id = join->number;
	return sizeof(response->created);
}

static int leave(struct cm *cm, const struct cm_channel *channel, uint32_t number,
		 union cm_response *response)
{
	struct cm_join *join = table_get(&cm->joins, number);

	if (!join || join->id->channel != channel)
		return refuse(join ? -EINVAL : -ENOENT, "no ID of this channel is in that group");
	response->destroyed.events_reported = join->events_reported;
	leave_group(cm, join);
	return sizeof(response->destroyed);
}

static int set_option(struct cm_id *id, const struct rdma_ucm_set_option *option)
{
	bool is_byte = option->optname == RDMA_OPTION_ID_TOS ||
		       option->optname == RDMA_OPTION_ID_ACK_TIMEOUT;

	if (option->level != RDMA_OPTION_ID || option->optname > RDMA_OPTION_ID_ACK_TIMEOUT)
		return refuse(option->level == RDMA_OPTION_IB ? -EOPNOTSUPP : -ENOSYS,
			      "there is no option %u at level %u", option->optname, option->level);
	if (option->optlen != (is_byte ? 1 : sizeof(int)))
		return refuse(-EINVAL, "optlen is %u, and must be %zu", option->optlen,
			      is_byte ? 1 : sizeof(int));

	switch (option->optname) {
	case RDMA_OPTION_ID_TOS:
		id->tos = (uint8_t)option->optval;
		return 0;
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (id->is_datagram || option->optval > MAX_ACK_TIMEOUT)
			return refuse(-EINVAL,
				      "an ACK timeout is for a connection, and is up to %d, not %u",
				      MAX_ACK_TIMEOUT, (uint8_t)option->optval);
		id->ack_timeout = (uint8_t)option->optval;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		if (id->state != CM_IDLE && (!option->optval || id->state == CM_LISTENING))
			return cm_refuse_state(id, "new");
		id->reuses_address = option->optval;
		return 0;
	default:
		if (id->state != CM_IDLE && id->state != CM_BOUND)
			return cm_refuse_state(id, "new or bound");
		id->own_family_only = option->optval;
		return 0;
	}
}

static int resolve_route(struct cm *cm, struct cm_id *id, uint32_t timeout_ms)
{
	if (id->state != CM_ADDR_RESOLVED)
		return cm_refuse_state(id, "resolved to an address");
	if (cm->management)
		return cm_subnet_resolve_route(cm, id, timeout_ms);
	id->state = CM_ROUTE_RESOLVED;
	return cm_event_queue(id, CM_EVENT_ROUTE_RESOLVED, 0) ? 0 : refuse_memory("an event");
}

static int connect_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	if (id->state != CM_ROUTE_RESOLVED || !param->valid)
		return cm_refuse_state(id, "resolved to a route");
	return cm_meets_fault(cm, id) ? 0 : cm->protocol->connect(cm, id, param);
}

static int disconnect(struct cm *cm, struct cm_id *id)
{
	if (id->state == CM_ESTABLISHED)
		cm->protocol->disconnect(cm, id);
	return id->state < CM_REQ_SENT ? cm_refuse_state(id, "connected") : 0;
}

static int migrate(struct cm_id *id, struct cm_channel *to, union cm_response *response)
{
	cm_event_migrate(id, to);
	response->migrated.events_reported = id->events_reported;
	return sizeof(response->migrated);
}

static int write_event(struct cm_id *id, const struct cm_written_event *written)
{
	if (written->event != CM_EVENT_USER && written->event != CM_EVENT_INTERNAL)
		return refuse(-EINVAL, "the event is %u, and must be RDMA_CM_EVENT_USER",
			      written->event);
	if (!id->uid)
		return cm_refuse_state(id, "accepted");

	struct cm_event *event = cm_event_queue(id, written->event, (int)written->status);

	if (!event)
		return refuse_memory("an event");
	memcpy(&event->body.param, &written->argument, sizeof(written->argument));
	return 0;
}

static int resolve_service(const struct cm_id *id)
{
	if (id->state != CM_BOUND || !id->port)
		return cm_refuse_state(id, "bound to a device");
	return refuse(-EOPNOTSUPP, "RAI_SA gives AF_IB addresses, and there is no AF_IB");
}

static int execute_on_id(struct cm *cm, struct cm_id *id, const struct cm_command *command,
			 uint32_t hints, union cm_response *response)
{
	union ip_address first, second;

	switch (command->header.cmd) {
	case RDMA_USER_CM_CMD_DESTROY_ID:
		response->destroyed.events_reported = id->events_reported;
		cm_id_destroy(cm, id);
		return sizeof(response->destroyed);
	case RDMA_USER_CM_CMD_BIND_IP:
		first = address_of(&command->bind_ip.addr);
		return cm_bind(cm, id, &first, hints & CM_SOURCE_IS_LOCAL);
	case RDMA_USER_CM_CMD_RESOLVE_IP:
		first = address_of(&command->resolve_ip.src_addr);
		second = address_of(&command->resolve_ip.dst_addr);
		return cm_resolve_address(cm, id, &first, &second, hints);
	case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
		return resolve_route(cm, id, command->resolve_route.timeout_ms);
	case RDMA_USER_CM_CMD_QUERY_ROUTE:
		cm_describe_route(cm, id, &response->route);
		return sizeof(response->route);
	case RDMA_USER_CM_CMD_CONNECT:
		return connect_id(cm, id, &command->connect.conn_param);
	case RDMA_USER_CM_CMD_LISTEN:
		return cm_listen(cm, id);
	case RDMA_USER_CM_CMD_ACCEPT:
		return cm->protocol->accept(cm, id, &command->accept);
	case RDMA_USER_CM_CMD_REJECT:
		return cm->protocol->reject(cm, id, &command->reject);
	case RDMA_USER_CM_CMD_DISCONNECT:
		return disconnect(cm, id);
	case RDMA_USER_CM_CMD_INIT_QP_ATTR:
		return cm_qp_attr(cm, id, command->init_qp_attr.qp_state, &response->qp_attr);
	case RDMA_USER_CM_CMD_SET_OPTION:
		return set_option(id, &command->set_option);
	case RDMA_USER_CM_CMD_NOTIFY:
		return cm_notify(cm, id, command->notify.event);
	case CM_CMD_RESOLVE_IB_SERVICE:
		return resolve_service(id);
	case CM_CMD_WRITE_EVENT:
		return write_event(id, &command->write_event);
	default:
		return join_group(cm, id, &command->join, response);
	}
}

#define ID_AT(field) offsetof(struct cm_command, field.id)

/* Where each command that works on an ID has its number. */
static const size_t id_offsets[] = {
	[RDMA_USER_CM_CMD_DESTROY_ID] = ID_AT(destroy_id),
	[RDMA_USER_CM_CMD_BIND_IP] = ID_AT(bind_ip),
	[RDMA_USER_CM_CMD_RESOLVE_IP] = ID_AT(resolve_ip),
	[RDMA_USER_CM_CMD_RESOLVE_ROUTE] = ID_AT(resolve_route),
	[RDMA_USER_CM_CMD_QUERY_ROUTE] = ID_AT(query),
	[RDMA_USER_CM_CMD_CONNECT] = ID_AT(connect),
	[RDMA_USER_CM_CMD_LISTEN] = ID_AT(listen),
	[RDMA_USER_CM_CMD_ACCEPT] = ID_AT(accept),
	[RDMA_USER_CM_CMD_REJECT] = ID_AT(reject),
	[RDMA_USER_CM_CMD_DISCONNECT] = ID_AT(disconnect),
	[RDMA_USER_CM_CMD_INIT_QP_ATTR] = ID_AT(init_qp_attr),
	[RDMA_USER_CM_CMD_SET_OPTION] = ID_AT(set_option),
	[RDMA_USER_CM_CMD_NOTIFY] = ID_AT(notify),
	[RDMA_USER_CM_CMD_JOIN_IP_MCAST] = ID_AT(join),
	[RDMA_USER_CM_CMD_MIGRATE_ID] = ID_AT(migrate_id),
	[CM_CMD_RESOLVE_IB_SERVICE] = ID_AT(write_event),
	[CM_CMD_WRITE_EVENT] = ID_AT(write_event),
};

int cm_execute(struct cm *cm, struct cm_channel *channel, const struct cm_command *command,
	       uint32_t hints, union cm_response *response)
{
	uint32_t cmd = command->header.cmd, number;

	memset(response, 0, sizeof(*response));
	if (cmd == RDMA_USER_CM_CMD_CREATE_ID)
		return create_id(cm, channel, &command->create_id, response);
	if (cmd == RDMA_USER_CM_CMD_GET_EVENT)
		return cm_event_get(channel, &response->event);
	if (cmd == RDMA_USER_CM_CMD_LEAVE_MCAST)
		return leave(cm, channel, command->destroy_id.id, response);
	/* librdmacm probes for AF_IB with this one, and keeps to the IP commands if it fails. */
	if (cmd == RDMA_USER_CM_CMD_BIND)
		return refuse(-EAFNOSUPPORT, "there is no AF_IB");
	if (cmd >= ARRAY_SIZE(id_offsets) || !id_offsets[cmd])
		return refuse(-EOPNOTSUPP, "there is no command %u", cmd);
	memcpy(&number, (const char *)command + id_offsets[cmd], sizeof(number));

	struct cm_id *id = table_get(&cm->ids, number);

	if (!id || id->is_unannounced || !id->channel)
		return refuse(-ENOENT, "there is no ID %u", number);
	if (cmd == RDMA_USER_CM_CMD_MIGRATE_ID)
		return migrate(id, channel, response);

	int ret = id->channel == channel
			  ? execute_on_id(cm, id, command, hints, response)
			  : refuse(-EINVAL, "ID %u is of another event channel", number);

	cm_deliver_local(cm);
	return ret;
}

bool cm_detail_event(struct cm *cm, const struct rdma_ucm_event_resp *event,
		     struct cm_detailed_event *details)
{
	if (event->event != CM_EVENT_ADDR_RESOLVED && event->event != CM_EVENT_ROUTE_RESOLVED &&
	    event->event != CM_EVENT_CONNECT_REQUEST && event->event != CM_EVENT_CONNECT_RESPONSE)
		return false;

	struct cm_id *id = table_get(&cm->ids, event->id);

	if (!id)
		return false;
	memset(details, 0, sizeof(*details));
	details->event = *event;
	cm_describe_route(cm, id, &details->route);
	while (details->qp_attr_count < ARRAY_SIZE(details->qp_attrs) &&
	       cm_qp_attr(cm, id, IBV_QPS_INIT + details->qp_attr_count,
			  &details->qp_attrs[details->qp_attr_count]) > 0)
		details->qp_attr_count++;
	return true;
}
