#include "fabric/settings.h"

#include "base/fence.h"
#include "base/os.h"
#include "shm/records.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Without a network interface of its own, a port stands on this one. */
#define LOOPBACK_NAME "lo"

static const struct limits default_limits = {
	.objects = { [RESOURCE_PD] = 1 << 20,
		     [RESOURCE_AH] = 1 << 20,
		     [RESOURCE_MR] = 1 << 20,
		     [RESOURCE_MW] = 1 << 20,
		     [RESOURCE_CQ] = 1 << 18,
		     [RESOURCE_SRQ] = 1 << 17,
		     [RESOURCE_QP] = 1 << 17 },
	.qp_wr = 32768,
	.srq_wr = 65536,
	.sge = MAX_SGE,
	.inline_bytes = 1024,
	.cqe = (1 << 22) - 1,
	.rd_atomic = 128,
	.completion_vectors = 8,
};

static uint64_t hash_text(uint64_t hash, const char *text)
{
	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * 0x100000001b3ULL; /* FNV-1a */
	return hash;
}

/* The same on every start, and different for another host, user or fabric. */
static uint32_t identity(const char *fabric_name)
{
	char host[256] = "", machine[64];
	uint64_t hash = 0xcbf29ce484222325ULL + geteuid();

	gethostname(host, sizeof(host) - 1);
	os_read_text(AT_FDCWD, "/etc/machine-id", machine, sizeof(machine));
	hash = hash_text(hash_text(hash_text(hash, host), machine), fabric_name);
	return (uint32_t)(hash ^ hash >> 32);
}

/* Modified EUI-64, as in RFC 4291. */
static __be64 eui64(const uint8_t mac[6])
{
	uint8_t bytes[8] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	__be64 value;

	memcpy(&value, bytes, sizeof(value));
	return value;
}

static void add_gid(struct port *port, union ibv_gid gid, uint32_t ifindex)
{
	if (port_find_gid(port, &gid) >= 0)
		return;
	for (unsigned i = 0; i < GID_TABLE_SIZE; i++) {
		if (gid_is_empty(&port->gids[i].gid)) {
			port->gids[i] = (struct gid_entry){ gid, ifindex };
			return;
		}
	}
}

static void add_host_addresses(struct port *port)
{
	struct ifaddrs *addresses;

	if (getifaddrs(&addresses))
		return;
	for (const struct ifaddrs *each = addresses; each; each = each->ifa_next) {
		const void *address = each->ifa_addr;
		union ibv_gid gid;

		if (!address || !(each->ifa_flags & IFF_UP))
			continue;
		if (each->ifa_addr->sa_family == AF_INET)
			gid = gid_from_ipv4(((const struct sockaddr_in *)address)->sin_addr.s_addr);
		else if (each->ifa_addr->sa_family == AF_INET6)
			memcpy(gid.raw, &((const struct sockaddr_in6 *)address)->sin6_addr,
			       sizeof(gid));
		else
			continue;
		add_gid(port, gid, if_nametoindex(each->ifa_name));
	}
	freeifaddrs(addresses);
}

static void build_port(struct port *port, uint32_t seed, uint32_t device, uint32_t number)
{
	uint32_t loopback = if_nametoindex(LOOPBACK_NAME);
	__be32 seed_bytes = htobe32(seed);
	union ibv_gid link_local = { .raw = { 0xfe, 0x80 } };

	port->state = IBV_PORT_ACTIVE;
	port->mtu = IBV_MTU_4096;
	port->mac[0] = 0x02; /* locally administered */
	memcpy(&port->mac[1], &seed_bytes, sizeof(seed_bytes));
	port->mac[5] = (uint8_t)port_id(device, number);
	snprintf(port->netdev, sizeof(port->netdev), LOOPBACK_NAME);

	link_local.global.interface_id = eui64(port->mac);
	add_gid(port, link_local, loopback);
	/* 127.0.DEVICE.PORT, so that librdmacm can be pointed at any port. */
	add_gid(port, gid_from_ipv4(htobe32(127U << 24 | device << 8 | number)), loopback);
}

void settings_build_fabric(const struct fabric_settings *settings, struct fabric *fabric)
{
	uint32_t seed = identity(settings->name);

	snprintf(fabric->name, sizeof(fabric->name), "%s", settings->name);
	fabric->memory_mode = settings->memory_mode;
	fabric->asymmetric_fences = fence_register();
	fabric->limits = default_limits;
	fabric->device_count = settings->device_count;
	for (uint32_t i = 0; i < settings->device_count && i < MAX_DEVICES; i++) {
		struct device *device = &fabric->devices[i];

		snprintf(device->name, sizeof(device->name), "softhca%u", i);
		device->port_count = settings->port_count;
		for (uint32_t number = 1; number <= device->port_count; number++)
			build_port(&device->ports[number - 1], seed, i, number);
		device->guid = eui64(device->ports[0].mac);
	}
	add_host_addresses(&fabric->devices[0].ports[0]);
}
