#include "manager/cm/cm_subnet.h"

#include "manager/cm/cm_private.h"
#include "manager/ib/agents.h"
#include "proto/ipoib.h"
#include "proto/sa.h"

#define JOIN_TIMEOUT_MS 3000

/* A question is put this often within its timeout, since the manager may have moved meanwhile. */
#define QUESTIONS 4

/* ---- Addresses ---- */

/* Returns the port that has this very address, or 0. */
static uint32_t owner_of(const struct cm *cm, const union ip_address *address)
{
	const struct subnet *subnet = cm->management->subnet;
	uint32_t host =
		address->any.sa_family == AF_INET ? be32toh(address->in.sin_addr.s_addr) : 0;
	union ibv_gid ip = gid_from_ip(address);
	uint16_t named = cluster_port_of_address(cm->fabric, &ip);

	if (named)
		return fabric_subnet_port(cm->fabric, named);
	if (host >> 24 != IN_LOOPBACKNET || host == INADDR_LOOPBACK)
		return 0;
	subnet_for_each_end(end, subnet)
		if (subnet_address(cm->fabric, subnet, end->port) == host &&
		    field_get(subnet_node_of(subnet, end->port)->info, NODE_TYPE) == IBV_NODE_CA)
			return end->port;
	return 0;
}

/* The first that is active, or else the first. */
static uint16_t first_port(const struct cm *cm, struct device_range devices)
{
	for (uint32_t device = devices.first; device_range_has(devices, device); device++)
		for (uint32_t number = 1; number <= cm->fabric->devices[device].port_count;
		     number++)
			if (fabric_port(cm->fabric, port_id(device, number))->state ==
				    IBV_PORT_ACTIVE &&
			    !cm->fabric->devices[device].has_guest)
				return port_id(device, number);
	return port_id(devices.first, 1);
}

/* Returns the port if the ID's program sees it, else 0. */
static uint16_t port_of_id(const struct cm_id *id, uint16_t port)
{
	return port && device_range_has(id->devices, port_id_device(port)) ? port : 0;
}

uint16_t cm_subnet_locate(const struct cm *cm, struct cm_id *id, const union ip_address *address,
			  bool is_local)
{
	const struct interface *interface = cm_ipoib_own(cm, id->namespace, address);
	uint32_t owner = owner_of(cm, address);
	uint16_t port = interface ? interface->port
				  : subnet_end(cm->management->subnet, owner)->adapter_port;

	id->pkey = interface ? interface->pkey : 0;
	if (!owner && !interface)
		return is_local ? first_port(cm, id->devices) : 0;
	return port_of_id(id, port);
}

static struct cm_last_listener *last_listener(struct cm *cm, in_port_t number)
{
	return &cm->last_listeners[be16toh(number) % CM_BUCKETS];
}

void cm_subnet_note_listener(struct cm *cm, const struct cm_id *id)
{
	*last_listener(cm, id->source.in.sin_port) = (struct cm_last_listener){
		id->source.in.sin_port,
		fabric_subnet_port(cm->fabric, id->port ? id->port : first_port(cm, id->devices))
	};
}

/* An address of the host's means the node that listens there, or did last; our own first. */
static uint32_t find_destination(struct cm *cm, const struct cm_id *id,
				 const union ip_address *address)
{
	uint16_t own = id->port ? id->port : first_port(cm, id->devices);
	const struct cm_last_listener *last = last_listener(cm, address->in.sin_port);
	const struct cm_id *listener =
		cm_find_listener(cm, id->port_space, id->is_datagram, address, own);

	if (fabric_is_cluster(cm->fabric))
		return fabric_subnet_port(cm->fabric,
					  listener && listener->port ? listener->port : own);
	if (!listener)
		listener = cm_find_listener(cm, id->port_space, id->is_datagram, address, 0);
	if (listener)
		return fabric_subnet_port(cm->fabric, listener->port
							      ? listener->port
							      : first_port(cm, listener->devices));
	return last->port && last->number == address->in.sin_port
		       ? last->port
		       : fabric_subnet_port(cm->fabric, own);
}

int cm_subnet_resolve(struct cm *cm, struct cm_id *id, const union ip_address *target,
		      bool is_local, union ip_address *source)
{
	const struct subnet *subnet = cm->management->subnet;
	uint32_t owner = owner_of(cm, target);
	int ret = cm_ipoib_resolve(cm, id, target, source);

	id->is_remote = true;
	if (ret != -ENOENT)
		return ret;
	if (!owner && !is_local)
		return refuse(-EHOSTUNREACH, "no port of the subnet has the address");
	id->dgid = subnet_gid(subnet, owner ? owner : find_destination(cm, id, target), 0);
	*source = *target;
	if (!owner || port_of_id(id, subnet_end(subnet, owner)->adapter_port))
		return 0;

	union ibv_gid own =
		fabric_is_cluster(cm->fabric)
			? cluster_address(cm_host(cm, id), 0)
			: gid_from_ipv4(htobe32(subnet_address(
				  cm->fabric, subnet,
				  fabric_subnet_port(cm->fabric, first_port(cm, id->devices)))));

	*source = gid_to_ip(&own, target->in.sin_port);
	return 0;
}

/* ---- The administrator ---- */

static void ask(struct cm *cm, uint16_t port, const uint8_t *mad, uint32_t timeout_ms)
{
	const struct subnet *subnet = cm->management->subnet;
	uint32_t own = fabric_subnet_port(cm->fabric, port);
	int index = subnet_find_partition(subnet, own, DEFAULT_PKEY);
	struct mad_address address = {
		own, .qpn = 1, .qkey = GSI_QKEY, .pkey_index = (uint16_t)(index < 0 ? 0 : index),
		.way = { .dlid = (uint16_t)subnet_get(subnet, own, PORT_SM_LID),
			 .sl = (uint8_t)subnet_get(subnet, own, PORT_SM_SL),
			 .lacks_grh = true }
	};

	agent_send(cm->management, &cm->asker, &address, mad, MAD_BYTES,
		   (struct mad_patience){ timeout_ms });
}

static uint16_t pkey_of(const struct cm *cm, const struct cm_id *id)
{
	uint32_t port = fabric_subnet_port(cm->fabric, id->port);

	return (id->pkey ? id->pkey : subnet_pkey(cm->management->subnet, port, 0)) |
	       PKEY_FULL_MEMBER;
}

/* A datagram queue pair has been put in its partition already. */
static void ask_for_path(struct cm *cm, struct cm_id *id)
{
	uint8_t mad[MAD_BYTES];

	sa_ask_path(mad, &fabric_port(cm->fabric, id->port)->gids[0].gid, &id->dgid,
		    id->is_datagram ? pkey_of(cm, id) : id->pkey,
		    cm_service_id(id, &id->destination));
	field_put(mad, MAD_TID_OWN, id->local_id);
	id->questions_left--;
	ask(cm, id->port, mad, id->question_ms);
}

int cm_subnet_resolve_route(struct cm *cm, struct cm_id *id, uint32_t timeout_ms)
{
	if (id->question_ms)
		return refuse(-EINVAL, "the route of ID %u is being resolved already", id->number);
	id->question_ms = (uint32_t)max_u64(timeout_ms / QUESTIONS, 100);
	id->questions_left = QUESTIONS;
	ask_for_path(cm, id);
	return 0;
}

static void take_path(struct cm *cm, const uint8_t *mad, int error)
{
	uint32_t local_id = field_get(mad, MAD_TID_OWN);
	struct cm_id *id = table_get(&cm->ids, local_id % CM_MAX_IDS);
	const uint8_t *record = mad + SA_DATA;

	if (!id || id->local_id != local_id || !id->question_ms)
		return;
	if (error && id->questions_left) {
		ask_for_path(cm, id);
		return;
	}
	id->question_ms = 0;
	if (error || field_get(mad, MAD_STATUS)) {
		cm_event_queue(id, CM_EVENT_ROUTE_ERROR, error ? -error : -EINVAL);
		return;
	}
	id->mtu = (uint8_t)field_get(record, PATH_MTU);
	id->path = (struct cm_path){
		fabric_subnet_port(cm->fabric, id->port), (uint16_t)field_get(record, PATH_SLID),
		(uint16_t)field_get(record, PATH_DLID),	  (uint16_t)field_get(record, PATH_PKEY),
		(uint8_t)field_get(record, PATH_SL),	  (uint8_t)field_get(record, PATH_RATE)
	};
	id->path.path_bits = subnet_path_bits(cm->management->subnet, id->path.port, id->path.slid);
	id->state = CM_ROUTE_RESOLVED;
	cm_event_queue(id, CM_EVENT_ROUTE_RESOLVED, 0);
}

/* RFC 4391's mapping, with the mark that Linux gives the groups of RDMA_PS_UDP. */
union ibv_gid cm_subnet_group(const struct cm *cm, const struct cm_id *id, union ibv_gid address)
{
	union ibv_gid mgid = ipoib_group(address, pkey_of(cm, id));

	if (id->port_space == RDMA_PS_UDP)
		mgid.raw[3] = 0x01;
	return mgid;
}

static void ask_about_group(struct cm *cm, const struct cm_join *join, enum mad_method method)
{
	const struct cm_id *id = join->id;
	uint8_t mad[MAD_BYTES];

	sa_ask_membership(mad, method, &join->gid, &fabric_port(cm->fabric, id->port)->gids[0].gid);
	if (method == METHOD_SET)
		sa_allow_creation(mad, id->port_space == RDMA_PS_UDP ? CM_UDP_QKEY : IPOIB_QKEY,
				  pkey_of(cm, id), NULL);
	field_put(mad, MAD_TID_OWN, join->question);
	ask(cm, id->port, mad, method == METHOD_SET ? JOIN_TIMEOUT_MS / QUESTIONS : 0);
}

void cm_subnet_join(struct cm *cm, struct cm_join *join)
{
	join->question = cm_random(cm) / CM_MAX_IDS * CM_MAX_IDS + join->number;
	join->questions_left = QUESTIONS;
	ask_about_group(cm, join, METHOD_SET);
}

/* A port is a member once, however many programs have joined. */
void cm_subnet_leave(struct cm *cm, const struct cm_join *join)
{
	table_for_each(struct cm_join, other, &cm->joins)
		if (other != join && other->id->port == join->id->port &&
		    gid_equal(&other->gid, &join->gid))
			return;
	ask_about_group(cm, join, METHOD_DELETE);
}

static void take_membership(struct cm *cm, const uint8_t *mad, int error)
{
	uint32_t question = field_get(mad, MAD_TID_OWN);
	struct cm_join *join = table_get(&cm->joins, question % CM_MAX_IDS);
	const uint8_t *record = mad + SA_DATA;

	if (!join || join->question != question || !join->questions_left)
		return;
	if (error && --join->questions_left) {
		ask_about_group(cm, join, METHOD_SET);
		return;
	}
	join->questions_left = 0;
	join->is_member = !error && !field_get(mad, MAD_STATUS);

	struct cm_event *event = cm_report_join(join, join->is_member ? 0
						      : error	      ? -error
								      : -EINVAL);

	if (!event || !join->is_member)
		return;
	event->body.param.ud.qkey = field_get(record, MEMBER_QKEY);
	event->body.param.ud.ah_attr.is_global = 1;
	event->body.param.ud.ah_attr.dlid = (uint16_t)field_get(record, MEMBER_MLID);
	event->body.param.ud.ah_attr.sl = (uint8_t)field_get(record, MEMBER_SL);
}

void cm_subnet_lose_groups(struct cm *cm, uint16_t port)
{
	table_for_each(struct cm_join, join, &cm->joins) {
		if (join->id->port != port || !join->is_member)
			continue;
		join->is_member = false;
		cm_report_join(join, -ENETRESET);
	}
}

static void take_answer(struct mad_agent *agent, UNUSED const struct mad_address *address,
			const uint8_t *mad, UNUSED size_t length, int error)
{
	(field_get(mad, MAD_ATTRIBUTE) == SA_PATH_RECORD ? take_path : take_membership)(
		container_of(agent, struct cm, asker), mad, error);
}

/* ---- Messages between CMs ---- */

int cm_subnet_pkey_index(const struct cm *cm, const struct cm_path *path)
{
	return subnet_find_partition(cm->management->subnet, path->port, path->pkey);
}

void cm_subnet_send(struct cm *cm, const struct cm_path *path, const uint8_t *mad)
{
	int index = cm_subnet_pkey_index(cm, path);
	struct mad_address address = { path->port, .qpn = 1, .qkey = GSI_QKEY,
				       .pkey_index = (uint16_t)index,
				       .way = { .dlid = path->dlid,
						.sl = path->sl,
						.path_bits = path->path_bits,
						.lacks_grh = true } };

	if (index >= 0)
		mad_transmit(cm->management, &address, mad);
}

uint16_t cm_subnet_adapter_port(const struct cm *cm, const struct cm_path *path)
{
	return subnet_end(cm->management->subnet, path->port)->adapter_port;
}

static void take_message(struct mad_agent *agent, const struct mad_address *address,
			 const uint8_t *mad, size_t length, UNUSED int error)
{
	struct cm *cm = container_of(agent, struct cm, listener);
	const struct subnet *subnet = cm->management->subnet;
	struct cm_path path = { address->port,
				(uint16_t)subnet_lid(subnet, address->port, address->way.path_bits),
				address->way.dlid,
				subnet_pkey(subnet, address->port, address->pkey_index),
				address->way.sl,
				.path_bits = address->way.path_bits };

	cm_receive_by_path(
		cm, &path,
		&(struct address){ address->way.dgid, subnet_gid(subnet, address->port, 0) }, mad,
		length);
}

int cm_subnet_start(struct cm *cm, struct management *management)
{
	cm->management = management;
	cm->asker = (struct mad_agent){ .receive = take_answer };
	cm->listener = (struct mad_agent){ .class = CLASS_CM,
					   .class_version = 2,
					   .methods = { 1U << METHOD_SEND },
					   .receive = take_message };

	return agent_register(management, &cm->asker) ?: agent_register(management, &cm->listener);
}
