/* IP addresses and port numbers: binding, listening, and finding the adapter for an address. */
#include "mgmt/cm_id.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#define FIRST_EPHEMERAL 32768
#define EPHEMERAL_COUNT 28232

static sa_family_t family(const union cm_address *address)
{
	return address->in.sin_family;
}

static union ibv_gid gid_of(const union cm_address *address)
{
	union ibv_gid gid;

	if (family(address) == AF_INET)
		return gid_from_ipv4(address->in.sin_addr.s_addr);
	memcpy(gid.raw, &address->in6.sin6_addr, sizeof(gid.raw));
	return gid;
}

static bool is_wildcard(const union cm_address *address)
{
	return family(address) == AF_INET ? !address->in.sin_addr.s_addr
					  : IN6_IS_ADDR_UNSPECIFIED(&address->in6.sin6_addr);
}

static bool same_host(const union cm_address *a, const union cm_address *b)
{
	union ibv_gid first = gid_of(a), second = gid_of(b);

	return !memcmp(first.raw, second.raw, sizeof(first.raw));
}

static void set_host(union cm_address *address, const union cm_address *host)
{
	in_port_t port = address->in.sin_port;

	*address = *host;
	address->in.sin_port = port;
}

static union cm_address loopback(sa_family_t of_family)
{
	if (of_family == AF_INET)
		return (union cm_address){ .in = { AF_INET, 0, { htobe32(INADDR_LOOPBACK) } } };
	return (union cm_address){ .in6 = { .sin6_family = AF_INET6,
					    .sin6_addr = IN6ADDR_LOOPBACK_INIT } };
}

bool cm_multicast_gid(const union cm_address *address, union ibv_gid *gid)
{
	*gid = gid_of(address);
	return (family(address) == AF_INET || family(address) == AF_INET6) && gid_is_multicast(gid);
}

/*
 * Finds the port that has an address as a GID. Any other local address, such as one of another
 * network namespace, belongs to the first port. Returns false for an address of another host.
 */
static bool locate(struct cm *cm, const union cm_address *address, bool is_local, uint16_t *port,
		   uint8_t *gid_index)
{
	union ibv_gid gid = gid_of(address);

	for (uint32_t device = 0; device < cm->fabric->device_count; device++) {
		for (uint32_t n = 1; n <= cm->fabric->devices[device].port_count; n++) {
			int index =
				port_find_gid(fabric_port(cm->fabric, port_id(device, n)), &gid);

			if (index >= 0) {
				*port = port_id(device, n);
				*gid_index = (uint8_t)index;
				return true;
			}
		}
	}
	if (is_local) {
		*port = port_id(0, 1);
		*gid_index = gid_is_ipv4(&gid);
	}
	return is_local;
}

static struct list *bucket(struct cm *cm, in_port_t port)
{
	return &cm->bound[be16toh(port) % CM_PORT_BUCKETS];
}

static bool shares_port(const struct cm_id *id, uint16_t port_space,
			const union cm_address *address)
{
	return id->port_space == port_space && id->source.in.sin_port == address->in.sin_port;
}

static bool covers(const struct cm_id *id, const union cm_address *address)
{
	if (!is_wildcard(&id->source))
		return same_host(&id->source, address);
	return family(&id->source) == family(address) ||
	       (family(&id->source) == AF_INET6 && !id->own_family_only);
}

static bool is_taken(struct cm *cm, const struct cm_id *id, bool may_share)
{
	list_for_each(struct cm_id, other, bucket(cm, id->source.in.sin_port), bound_node) {
		if (other == id || !shares_port(other, id->port_space, &id->source) ||
		    (may_share && other->reuses_address && other->state != CM_LISTENING))
			continue;
		if (covers(other, &id->source) || covers(id, &other->source))
			return true;
	}
	return false;
}

static bool number_is_free(struct cm *cm, const struct cm_id *id)
{
	list_for_each(struct cm_id, other, bucket(cm, id->source.in.sin_port), bound_node)
		if (shares_port(other, id->port_space, &id->source))
			return false;
	return true;
}

static int take_port_number(struct cm *cm, struct cm_id *id)
{
	if (id->source.in.sin_port)
		return is_taken(cm, id, id->reuses_address) ? -EADDRINUSE : 0;

	uint32_t start = cm_random(cm) % EPHEMERAL_COUNT;

	for (uint32_t i = 0; i < EPHEMERAL_COUNT; i++) {
		id->source.in.sin_port =
			htobe16((uint16_t)(FIRST_EPHEMERAL + (start + i) % EPHEMERAL_COUNT));
		if (number_is_free(cm, id))
			return 0;
	}
	return -EADDRNOTAVAIL;
}

int cm_bind(struct cm *cm, struct cm_id *id, const union cm_address *address, bool is_local)
{
	if (family(address) != AF_INET && family(address) != AF_INET6)
		return -EAFNOSUPPORT;
	if (id->state != CM_IDLE)
		return -EINVAL;
	if (!is_wildcard(address) && !locate(cm, address, is_local, &id->port, &id->sgid_index))
		return -EADDRNOTAVAIL;
	id->source = *address;

	int ret = take_port_number(cm, id);

	if (ret) {
		memset(&id->source, 0, sizeof(id->source));
		id->port = 0;
		return ret;
	}
	list_append(bucket(cm, id->source.in.sin_port), &id->bound_node);
	id->state = CM_BOUND;
	return 0;
}

int cm_listen(struct cm *cm, struct cm_id *id)
{
	union cm_address any = { .in.sin_family = AF_INET };
	int ret = id->state == CM_IDLE ? cm_bind(cm, id, &any, true) : 0;

	if (ret || id->state == CM_LISTENING)
		return ret;
	if (id->state != CM_BOUND)
		return -EINVAL;
	if (id->reuses_address && is_taken(cm, id, false))
		return -EADDRINUSE;
	id->state = CM_LISTENING;
	return 0;
}

int cm_resolve_address(struct cm *cm, struct cm_id *id, const union cm_address *source,
		       const union cm_address *destination, uint32_t hints)
{
	union cm_address any = { .in.sin_family = family(destination) };
	union cm_address target = *destination, local = loopback(family(destination));
	uint16_t port;
	uint8_t index;

	if (family(destination) != AF_INET && family(destination) != AF_INET6)
		return -EAFNOSUPPORT;
	if (id->state == CM_IDLE) {
		if (family(source) && family(source) != family(destination))
			return -EINVAL;

		int ret =
			cm_bind(cm, id, family(source) ? source : &any, hints & CM_SOURCE_IS_LOCAL);

		if (ret)
			return ret;
	}
	if (id->state != CM_BOUND || family(&id->source) != family(destination))
		return -EINVAL;
	if (is_wildcard(&target))
		set_host(&target, is_wildcard(&id->source) ? &local : &id->source);

	if (!cm_multicast_gid(&target, &id->dgid)) {
		if (!locate(cm, &target, hints & CM_DESTINATION_IS_LOCAL, &port, &index))
			return cm_event_queue(id, CM_EVENT_ADDR_ERROR, -EHOSTUNREACH) ? 0 : -ENOMEM;
		id->dgid = fabric_port(cm->fabric, port)->gids[index].gid;
		local = target;
	}
	/* As routing would have it, a local destination is its own source. */
	if (is_wildcard(&id->source)) {
		set_host(&id->source, &local);
		locate(cm, &local, true, &id->port, &id->sgid_index);
	}
	id->destination = target;
	id->state = CM_ADDR_RESOLVED;
	return cm_event_queue(id, CM_EVENT_ADDR_RESOLVED, 0) ? 0 : -ENOMEM;
}

struct cm_id *cm_find_listener(struct cm *cm, const struct cm_id *active)
{
	const union cm_address *wanted = &active->destination;

	list_for_each(struct cm_id, id, bucket(cm, wanted->in.sin_port), bound_node)
		if (id->state == CM_LISTENING && shares_port(id, active->port_space, wanted) &&
		    id->is_datagram == active->is_datagram && covers(id, wanted))
			return id;
	return NULL;
}

struct cm_channel *cm_next_listener(struct cm *cm, uint32_t *number,
				    struct control_listener *listener)
{
	for (const struct cm_id *id; (id = table_next(&cm->ids, number));) {
		const union cm_address *source = &id->source;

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

void cm_mirror_addresses(struct cm *cm, struct cm_id *passive, const struct cm_id *active)
{
	passive->source = active->destination;
	passive->destination = active->source;
	locate(cm, &passive->source, true, &passive->port, &passive->sgid_index);
	passive->dgid = fabric_port(cm->fabric, active->port)->gids[active->sgid_index].gid;
}
