/* IP addresses and port numbers: binding, listening, and finding the adapter for an address. */
#include "manager/cm/cm_private.h"

#include <arpa/inet.h>

#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_COUNT 28232

static sa_family_t family(const union ip_address *address)
{
	return address->in.sin_family;
}

static bool is_wildcard(const union ip_address *address)
{
	return family(address) == AF_INET ? !address->in.sin_addr.s_addr
					  : IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr);
}

static bool same_host(const union ip_address *a, const union ip_address *b)
{
	union ibv_gid first = gid_from_ip(a), second = gid_from_ip(b);

	return gid_equal(&first, &second);
}

static void set_host(union ip_address *address, const union ip_address *host)
{
	in_port_t port = address->in.sin_port;

	*address = *host;
	address->in.sin_port = port;
}

static union ip_address loopback(sa_family_t of_family)
{
	if (of_family == AF_INET)
		return (union ip_address){ .in = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } } };
	return (union ip_address){ .in6 = { .sin6_family = AF_INET6,
					    .sin6_addr = IN6ADDR_LOOPBACK_INIT } };
}

bool cm_multicast_gid(const union ip_address *address, union ibv_gid *gid)
{
	*gid = gid_from_ip(address);
	return (family(address) == AF_INET || family(address) == AF_INET6) && gid_is_multicast(gid);
}

/*
 * Finds the port that has an address as a GID. Any other local address, such as one of another
 * network namespace, belongs to the first port. Returns false for an address of another host.
 */
static bool locate(struct cm *cm, struct cm_id *id, const union ip_address *address, bool is_local,
		   uint16_t *port, uint8_t *gid_index)
{
	if (cm->management)
		return (*port = cm_subnet_locate(cm, id, address, is_local));

	union ibv_gid gid = gid_from_ip(address);
	uint16_t owner = host_find_port(cm->fabric, cm_host(cm, id), &gid);

	if (!owner && !is_local)
		return false;
	*port = owner ? owner : host_first_port(cm->fabric, cm_host(cm, id));

	const struct port *found = fabric_port(cm->fabric, *port);

	*gid_index = owner ? (uint8_t)port_find_gid(found, &gid)
			   : gid_is_ipv4(&gid) && !gid_is_empty(&found->gids[1].gid);
	return true;
}

struct list *cm_bucket(struct cm *cm, in_port_t port)
{
	return &cm->bound[be16toh(port) % CM_BUCKETS];
}

static bool shares_port(const struct cm_id *id, uint16_t port_space,
			const union ip_address *address)
{
	return id->port_space == port_space && id->source.in.sin_port == address->in.sin_port;
}

static bool covers(const struct cm_id *id, const union ip_address *address)
{
	if (!is_wildcard(&id->source))
		return same_host(&id->source, address);
	return family(&id->source) == family(address) ||
	       (family(&id->source) == AF_INET6 && !id->own_family_only);
}

/* The nodes of a subnet, and the hosts of a cluster, each have their own port numbers. */
static bool share_a_host(const struct cm *cm, const struct cm_id *a, const struct cm_id *b)
{
	if (a->namespace != b->namespace && cm_ipoib_is_host(cm, a->namespace) &&
	    cm_ipoib_is_host(cm, b->namespace))
		return false;
	return !a->devices.count || device_range_has(a->devices, b->devices.first) ||
	       device_range_has(b->devices, a->devices.first);
}

static bool keeps_to_its_family(const struct cm_id *id)
{
	return family(&id->source) == AF_INET || id->own_family_only;
}

/* Linux differs from its sockets here: a wildcard on either side gives EADDRNOTAVAIL. */
static int check_port(struct cm *cm, const struct cm_id *id, bool may_share)
{
	uint16_t number = be16toh(id->source.in.sin_port);

	list_for_each(struct cm_id, other, cm_bucket(cm, id->source.in.sin_port), bound_node) {
		if (other == id || !share_a_host(cm, id, other) ||
		    !shares_port(other, id->port_space, &id->source) ||
		    (may_share && other->reuses_address && other->state != CM_LISTENING) ||
		    (family(&id->source) != family(&other->source) && keeps_to_its_family(id) &&
		     keeps_to_its_family(other)))
			continue;
		if (is_wildcard(&id->source) || is_wildcard(&other->source))
			return refuse(
				-EADDRNOTAVAIL,
				"another ID has port %u, and one of the two wants every address",
				number);
		if (same_host(&id->source, &other->source))
			return refuse(-EADDRINUSE, "another ID has port %u at that address",
				      number);
	}
	return 0;
}

static bool number_is_free(struct cm *cm, const struct cm_id *id)
{
	list_for_each(struct cm_id, other, cm_bucket(cm, id->source.in.sin_port), bound_node)
		if (shares_port(other, id->port_space, &id->source))
			return false;
	return true;
}

static int refuse_family(const union ip_address *address)
{
	return refuse(-EAFNOSUPPORT, "the address family is %u, and must be AF_INET or AF_INET6",
		      family(address));
}

static int take_port_number(struct cm *cm, struct cm_id *id)
{
	if (id->source.in.sin_port)
		return check_port(cm, id, id->reuses_address);

	uint32_t start = cm_random(cm) % EPHEMERAL_COUNT;

	for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
		id->source.in.sin_port =
			htobe16((uint16_t)(FIRST_EPHEMERAL + (start + i) % EPHEMERAL_COUNT));
		if (number_is_free(cm, id))
			return 0;
	}
	return refuse(-EADDRNOTAVAIL, "no port number is free");
}

int cm_bind(struct cm *cm, struct cm_id *id, const union ip_address *address, bool is_local)
{
	if (family(address) != AF_INET && family(address) != AF_INET6)
		return refuse_family(address);
	if (id->state != CM_IDLE)
		return cm_refuse_state(id, "new");

	union ibv_gid gid = gid_from_ip(address);

	if (family(address) == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->in6.sin6_addr) &&
	    !address->in6.sin6_scope_id)
		return refuse(-EINVAL, "%s is link-local, and sin6_scope_id is 0",
			      gid_to_text(&gid).text);
	if (gid_is_multicast(&gid) ||
	    (!is_wildcard(address) &&
	     (!locate(cm, id, address, is_local, &id->port, &id->sgid_index) ||
	      port_has_guest(cm->fabric, id->port)))) {
		id->port = 0;
		return refuse(-EADDRNOTAVAIL, "%s is no address of this host",
			      gid_to_text(&gid).text);
	}
	id->source = *address;

	int ret = take_port_number(cm, id);

	if (ret) {
		memset(&id->source, 0, sizeof(id->source));
		id->port = 0;
		return ret;
	}
	list_append(cm_bucket(cm, id->source.in.sin_port), &id->bound_node);
	id->state = CM_BOUND;
	return 0;
}

int cm_listen(struct cm *cm, struct cm_id *id)
{
	union ip_address any = { .in.sin_family = AF_INET };
	int ret = id->state == CM_IDLE ? cm_bind(cm, id, &any, true) : 0;

	if (ret || id->state == CM_LISTENING)
		return ret;
	if (id->state != CM_BOUND)
		return cm_refuse_state(id, "new or bound");
	if (id->reuses_address && (ret = check_port(cm, id, false)))
		return ret;
	if (cm->protocol->listen && (ret = cm->protocol->listen(cm, id)))
		return ret;
	id->state = CM_LISTENING;
	if (cm->management)
		cm_subnet_note_listener(cm, id);
	return 0;
}

/* Finds the source for another host, or for a group. Returns 0 or a negative errno. */
static int route_outward(struct cm *cm, const struct cm_id *id, const union ip_address *target,
			 union ip_address *source)
{
	int ret =
		cm->network
			? cm->network->route(cm->network, cm_host(cm, id), target, source)
			: refuse(-EHOSTUNREACH,
				 "the address is not this host's, and the fabric has no --netdev");

	if (ret)
		return ret;

	union ibv_gid gid = gid_from_ip(is_wildcard(&id->source) ? source : &id->source);
	uint16_t port = host_find_port(cm->fabric, cm_host(cm, id), &gid);

	return port && port_faces_network(cm->fabric, port)
		       ? 0
		       : refuse(-ENETUNREACH,
				"the source address is not of the fabric's interface");
}

static unsigned common_bytes(const union ibv_gid *a, const union ibv_gid *b)
{
	unsigned count = 0;

	while (count < sizeof(a->raw) && a->raw[count] == b->raw[count])
		count++;
	return count;
}

/* The first port's address that is most like the guest's. Returns 0 or a negative errno. */
static int route_to_guest(struct cm *cm, const union ibv_gid *guest, union ip_address *source)
{
	const struct port *port = fabric_port(cm->fabric, host_first_port(cm->fabric, 0));
	const struct gid_entry *best = NULL;

	for (const struct gid_entry *each = port->gids; each < port->gids + GID_TABLE_SIZE; each++)
		if (!gid_is_empty(&each->gid) && !gid_is_loopback(&each->gid) &&
		    gid_is_ipv4(&each->gid) == gid_is_ipv4(guest) &&
		    (!best || common_bytes(&each->gid, guest) > common_bytes(&best->gid, guest)))
			best = each;
	if (!best)
		return refuse(-ENETUNREACH, "the host has no address of the guest's family");
	*source = gid_to_ip(&best->gid, 0);
	return 0;
}

/* Of another network namespace whose programs use this fabric, as containers do. */
static bool is_a_members(const struct cm *cm, const union ip_address *address)
{
	union ibv_gid gid = gid_from_ip(address);

	if (fabric_is_cluster(cm->fabric))
		return false;
	list_for_each(struct cm_channel, channel, &cm->channels, node)
		for (uint32_t i = 0; i < channel->address_count; i++)
			if (gid_equal(&channel->addresses[i], &gid))
				return true;
	return false;
}

int cm_resolve_address(struct cm *cm, struct cm_id *id, const union ip_address *source,
		       const union ip_address *destination, uint32_t hints)
{
	union ip_address any = { .in.sin_family = family(destination) };
	union ip_address target = *destination, local = loopback(family(destination));
	uint16_t port = 0;
	uint8_t index;

	if (family(destination) != AF_INET && family(destination) != AF_INET6)
		return refuse_family(destination);
	if (id->state == CM_IDLE) {
		if (family(source) && family(source) != family(destination))
			return refuse(-EINVAL,
				      "the source and the destination are of different families");

		int ret =
			cm_bind(cm, id, family(source) ? source : &any, hints & CM_SOURCE_IS_LOCAL);

		if (ret)
			return ret;
	}
	if (id->state != CM_BOUND || family(&id->source) != family(destination))
		return cm_refuse_state(id, "new, or bound in the destination's family");
	if (is_wildcard(&target))
		set_host(&target, is_wildcard(&id->source) ? &local : &id->source);

	bool is_group = cm_multicast_gid(&target, &id->dgid);
	bool is_local = hints & CM_DESTINATION_IS_LOCAL;
	uint32_t mtu = IBV_MTU_4096;

	if (!is_group && cm->management) {
		int ret = cm_subnet_resolve(cm, id, &target, is_local, &local);

		if (ret)
			return cm_event_queue(id, CM_EVENT_ADDR_ERROR, ret)
				       ? 0
				       : refuse_memory("an event");
	} else if (!is_group &&
		   locate(cm, id, &target, is_local || is_a_members(cm, &target), &port, &index) &&
		   !port_has_guest(cm->fabric, port)) {
		id->dgid = fabric_port(cm->fabric, port)->gids[index].gid;
		mtu = fabric_port(cm->fabric, port)->mtu;
		/* As routing would have it, a local destination is its own source. */
		local = target;
	} else {
		union ip_address outward;
		bool is_guests = port_has_guest(cm->fabric, port);
		int ret = is_guests ? route_to_guest(cm, &id->dgid, &outward)
				    : route_outward(cm, id, &target, &outward);

		if (ret && !is_group)
			return cm_event_queue(id, CM_EVENT_ADDR_ERROR, ret)
				       ? 0
				       : refuse_memory("an event");
		mtu = is_guests ? fabric_port(cm->fabric, port)->mtu : mtu;
		id->is_remote = !is_group;
		local = ret ? local : outward;
	}
	if (is_wildcard(&id->source)) {
		set_host(&id->source, &local);
		locate(cm, id, &local, true, &id->port, &id->sgid_index);
	}
	id->mtu = (uint8_t)min_u64(mtu, fabric_port(cm->fabric, id->port)->mtu);
	id->destination = target;
	id->state = CM_ADDR_RESOLVED;
	return cm_event_queue(id, CM_EVENT_ADDR_RESOLVED, 0) ? 0 : refuse_memory("an event");
}

struct cm_id *cm_find_listener(struct cm *cm, uint16_t port_space, bool is_datagram,
			       const union ip_address *wanted, uint16_t port)
{
	list_for_each(struct cm_id, id, cm_bucket(cm, wanted->in.sin_port), bound_node)
		if (id->state == CM_LISTENING && shares_port(id, port_space, wanted) &&
		    id->is_datagram == is_datagram && covers(id, wanted) &&
		    (!port || (device_range_has(id->devices, port_id_device(port)) &&
			       cm_ipoib_admits(cm, id->namespace, port, wanted))))
			return id;
	return NULL;
}

struct cm_id *cm_find_listener_at(struct cm *cm, uint16_t port_space, bool is_datagram,
				  const union ip_address *wanted, const union ibv_gid *gid)
{
	if (!fabric_is_cluster(cm->fabric))
		return cm_find_listener(cm, port_space, is_datagram, wanted, 0);

	uint16_t port = fabric_find_port(cm->fabric, gid);

	return port ? cm_find_listener(cm, port_space, is_datagram, wanted, port) : NULL;
}

struct cm_channel *cm_next_listener(struct cm *cm, uint32_t *number,
				    struct control_listener *listener)
{
	for (const struct cm_id *id; (id = table_next(&cm->ids, number));) {
		const union ip_address *source = &id->source;

		if (id->state != CM_LISTENING)
			continue;
		*listener = (struct control_listener){ .port = be16toh(source->in.sin_port),
						       .is_datagram = id->is_datagram };
		inet_ntop(family(source),
			  family(source) == AF_INET ? (const void *)&source->in.sin_addr
						    : &source->in6.sin6_addr,
			  listener->address, sizeof(listener->address));
		return id->channel;
	}
	return NULL;
}

void cm_set_addresses(struct cm *cm, struct cm_id *id, const union ip_address *own,
		      const union ip_address *peer)
{
	id->source = *own;
	id->destination = *peer;
	locate(cm, id, own, true, &id->port, &id->sgid_index);

	const struct port *port = fabric_port(cm->fabric, id->port);

	id->mtu = (uint8_t)port->mtu;
	if (family(own) == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&own->in6.sin6_addr))
		id->source.in6.sin6_scope_id = id->destination.in6.sin6_scope_id =
			port->gids[id->sgid_index].ifindex;
}
