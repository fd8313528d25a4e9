#include "manager/settings.h"

#include "abi/model.h"
#include "manager/limits.h"
#include "manager/netdev.h"
#include "util/fence.h"
#include "util/os.h"

#include <net/if.h>

/* Without a network interface of its own, a port stands on this one. */
#define LOOPBACK_NAME "lo"

/* The same on every start, and different for another host, user or fabric. */
static uint32_t identity(const char *fabric_name)
{
	char host[256] = "", machine[64];
	uint64_t hash = HASH_START + geteuid();

	gethostname(host, sizeof(host) - 1);
	os_read_text(AT_FDCWD, "/etc/machine-id", machine, sizeof(machine));
	hash = hash_text(hash_text(hash_text(hash, host), machine), fabric_name);
	return (uint32_t)(hash ^ hash >> 32);
}

static void build_port(struct port *port, uint32_t seed, uint32_t device, uint32_t number)
{
	uint32_t loopback = if_nametoindex(LOOPBACK_NAME);
	__be32 seed_bytes = htobe32(seed);

	port->state = IBV_PORT_ACTIVE;
	port->mtu = IBV_MTU_4096;
	port->mac[0] = 0x02; /* locally administered */
	memcpy(&port->mac[1], &seed_bytes, sizeof(seed_bytes));
	port->mac[5] = (uint8_t)port_id(device, number);
	snprintf(port->netdev, sizeof(port->netdev), LOOPBACK_NAME);

	port->gids[0] = (struct gid_entry){ netdev_link_local(port->mac), loopback };
	/* 127.0.DEVICE.PORT, so that librdmacm can be pointed at any port. */
	port->gids[1] =
		(struct gid_entry){ gid_from_ipv4(htobe32(127U << 24 | device << 8 | number)),
				    loopback };
}

static void build_cluster_port(struct fabric *fabric, uint16_t id)
{
	struct port *port = fabric_port(fabric, id);
	uint32_t network = port_id_device(id) % fabric->device_count * fabric->settings.port_count +
			   port_id_number(id) - 1;

	cluster_mac(id, port->mac);
	memcpy(port->netdev, fabric->settings.netdev, sizeof(port->netdev));
	port->gids[0].gid = netdev_link_local(port->mac);
	port->gids[1].gid = cluster_address(host_of_port(fabric, id), network);
}

static void build_network(struct fabric *fabric)
{
	struct port *port = fabric_port(fabric, host_first_port(fabric, 0));
	struct network *network = &fabric->hosts[0].network;

	*network = (struct network){
		.namespace = os_namespace("net"),
		.ifindex = fabric->settings.netdev[0] ? if_nametoindex(fabric->settings.netdev) : 0,
		.self = port->gids[1].gid,
	};
	if (!network->ifindex) {
		netdev_add_host_addresses(port);
		return;
	}
	memcpy(port->netdev, fabric->settings.netdev, sizeof(port->netdev));
	netdev_refresh(fabric);
	/* Another host may still know the numbers that the last fabric here began with. */
	fabric->qpn_cursor = (uint32_t)(os_random() % QPN_BLOCKS);
}

void settings_build_fabric(const struct fabric_settings *settings, struct fabric *fabric)
{
	uint32_t seed = identity(settings->name);

	fabric->settings = *settings;
	fabric->asymmetric_fences = fence_register();
	if (!settings->limits.qp_wr)
		limits_choose(&fabric->settings.limits, settings->profile);
	fabric->generation = 1;
	fabric->secret = os_random();
	fabric->device_count = settings->device_count;
	fabric->device_end = settings->device_count * (uint32_t)max_u64(settings->host_count, 1);
	for (uint32_t host = 0; host < settings->host_count; host++)
		snprintf(fabric->hosts[host].name, HOST_NAME_BYTES, "host%u", host);
	for (uint32_t i = 0; i < fabric->device_end; i++) {
		struct device *device = &fabric->devices[i];

		snprintf(device->name, sizeof(device->name), "%s%u",
			 models[settings->model % MODELS].name_prefix, i % settings->device_count);
		device->port_count = settings->port_count;
		for (uint32_t number = 1; number <= device->port_count; number++) {
			build_port(&device->ports[number - 1], seed, i, number);
			if (fabric_is_cluster(fabric))
				build_cluster_port(fabric, port_id(i, number));
		}
	}
	if (!fabric_link(fabric)->has_subnet && !fabric_is_cluster(fabric))
		build_network(fabric);
	for (uint32_t i = 0; i < fabric->device_end; i++)
		fabric->devices[i].guid = netdev_eui64(fabric->devices[i].ports[0].mac);
}
