/* What IPoIB interfaces say about an address. A network namespace that has one is a host. */
#include "manager/cm/cm_private.h"

static bool is_ipoib(const struct interface *interface)
{
	return load_acquire(&interface->port) && interface->pkey;
}

static bool is_in_scope(const struct interface *interface, const union ip_address *address)
{
	return address->any.sa_family != AF_INET6 || !address->in6.sin6_scope_id ||
	       address->in6.sin6_scope_id == interface->ifindex;
}

bool cm_ipoib_is_host(const struct cm *cm, uint32_t namespace)
{
	fabric_for_each_interface(interface, cm->fabric)
		if (is_ipoib(interface) && interface->namespace == namespace)
			return true;
	return false;
}

const struct interface *cm_ipoib_own(const struct cm *cm, uint32_t namespace,
				     const union ip_address *address)
{
	union ibv_gid ip = gid_from_ip(address);

	fabric_for_each_interface(interface, cm->fabric)
		if (is_ipoib(interface) && interface->namespace == namespace &&
		    is_in_scope(interface, address) && interface_has_address(interface, &ip))
			return interface;
	return NULL;
}

bool cm_ipoib_admits(const struct cm *cm, uint32_t namespace, uint16_t port,
		     const union ip_address *address)
{
	union ibv_gid ip = gid_from_ip(address);
	bool is_anothers = false;

	fabric_for_each_interface(interface, cm->fabric) {
		if (!is_ipoib(interface) || interface->port != port ||
		    !interface_has_address(interface, &ip))
			continue;
		if (interface->namespace == namespace)
			return true;
		is_anothers = true;
	}
	return !is_anothers;
}

/* As the kernel's routes would have it, by the longest prefix. */
static const struct interface *find_way_out(const struct cm *cm, const struct cm_id *id,
					    const union ip_address *target, union ibv_gid *source)
{
	const struct interface *best = cm_ipoib_own(cm, id->namespace, target);
	union ibv_gid ip = gid_from_ip(target);
	int longest = -1;

	*source = ip;
	if (best)
		return best;
	fabric_for_each_interface(interface, cm->fabric) {
		const struct interface_address *near = interface_address_near(interface, &ip);

		if (is_ipoib(interface) && interface->namespace == id->namespace &&
		    is_in_scope(interface, target) && near && near->prefix_bits > longest) {
			best = interface;
			longest = near->prefix_bits;
			*source = near->ip;
		}
	}
	return best;
}

int cm_ipoib_resolve(const struct cm *cm, struct cm_id *id, const union ip_address *target,
		     union ip_address *source)
{
	union ibv_gid ip = gid_from_ip(target), source_ip = gid_from_ip(&id->source);
	const struct interface *own = id->port ? cm_ipoib_own(cm, id->namespace, &id->source)
					       : find_way_out(cm, id, target, &source_ip);

	if (!own)
		return refuse(-ENOENT, "no IPoIB interface leads to the address");
	if (!device_range_has(id->devices, port_id_device(own->port)))
		return refuse(-ENODEV, "the address is behind an interface on an adapter that the "
				       "program does not have");
	*source = gid_to_ip(&source_ip, 0);
	if (source->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&source->in6.sin6_addr))
		source->in6.sin6_scope_id = own->ifindex;

	const struct interface *peer = interface_has_address(own, &ip) ? own : NULL;

	fabric_for_each_interface(other, cm->fabric)
		if (!peer && is_ipoib(other) && other->pkey == own->pkey && own->has_carrier &&
		    other->has_carrier && interface_has_address(other, &ip))
			peer = other;

	const union ibv_gid *gid = peer ? &fabric_port(cm->fabric, peer->port)->gids[0].gid
					: interface_find_guest(own, &ip);

	if (!gid)
		return refuse(-EHOSTUNREACH, "no IPoIB interface of the partition has the address");
	id->dgid = *gid;
	return 0;
}
