#include "abi/hosts.h"

#include <strings.h>

#define CLUSTER_NETWORKS (10U << 24)

union ibv_gid cluster_address(uint32_t host, uint32_t network)
{
	return gid_from_ipv4(htobe32(CLUSTER_NETWORKS | network << 8 | (host + 1)));
}

void cluster_mac(uint16_t port, uint8_t mac[6])
{
	memcpy(mac, (uint8_t[]){ 0x02, 'S', 'H', 0, (uint8_t)(port >> 8), (uint8_t)port }, 6);
}

uint16_t cluster_port_of_mac(const uint8_t mac[6])
{
	return (uint16_t)(mac[4] << 8 | mac[5]);
}

uint16_t cluster_port_of_address(const struct fabric *fabric, const union ibv_gid *ip)
{
	const struct fabric_settings *settings = &fabric->settings;
	uint32_t network = ip->raw[14], host = ip->raw[15] - 1U;
	union ibv_gid expected = cluster_address(host, network);

	if (host >= settings->host_count || !gid_equal(ip, &expected) ||
	    network >= (fabric_link(fabric)->has_subnet
				? 1
				: settings->device_count * settings->port_count))
		return 0;
	return port_id(host_devices(fabric, host).first + network / settings->port_count,
		       network % settings->port_count + 1);
}

static uint16_t search(const struct fabric *fabric, struct device_range devices,
		       const union ibv_gid *gid)
{
	for (uint32_t device = devices.first; device_range_has(devices, device); device++)
		for (uint32_t n = 0; n < fabric->devices[device].port_count; n++)
			if (port_find_gid(&fabric->devices[device].ports[n], gid) >= 0)
				return port_id(device, n + 1);
	return 0;
}

uint16_t host_find_port(const struct fabric *fabric, uint32_t host, const union ibv_gid *gid)
{
	return search(fabric, host_devices(fabric, host), gid);
}

uint16_t fabric_find_port(const struct fabric *fabric, const union ibv_gid *gid)
{
	if (!fabric_is_cluster(fabric))
		return host_find_port(fabric, 0, gid);
	if (fabric_link(fabric)->has_subnet)
		return search(fabric, (struct device_range){ 0, fabric->device_end }, gid);

	/* A link-local address ends as its port's MAC does. */
	uint16_t port = gid_is_ipv4(gid) ? cluster_port_of_address(fabric, gid)
					 : cluster_port_of_mac(gid->raw + sizeof(*gid) - 6);

	return port ? search(fabric, (struct device_range){ port_id_device(port), 1 }, gid) : 0;
}

uint16_t fabric_find_guest(const struct fabric *fabric, const union ibv_gid *gid)
{
	for (uint32_t device = 0; fabric->guest_count && device < fabric->device_end; device++)
		if (fabric->devices[device].has_guest &&
		    port_find_gid(fabric->devices[device].ports, gid) >= 0)
			return port_id(device, 1);
	return 0;
}

int cluster_find_host(const struct fabric *fabric, const char *name)
{
	for (uint32_t host = 0; host < fabric->settings.host_count; host++) {
		union ibv_gid address = cluster_address(host, 0);

		if (!strcasecmp(name, fabric->hosts[host].name) ||
		    !strcmp(name, gid_to_text(&address).text))
			return (int)host;
	}
	return -1;
}

int cluster_find_namespace(const struct fabric *fabric, uint64_t namespace)
{
	for (uint32_t host = 0; host < fabric->settings.host_count; host++)
		if (fabric->hosts[host].network.namespace == namespace)
			return (int)host;
	return -1;
}
