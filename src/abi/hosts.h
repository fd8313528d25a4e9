/*
 * A fabric's hosts: which adapters and addresses each has, and which reach each other. A fabric
 * that is no cluster is host 0.
 */
#pragma once

#include "abi/fabric.h"

/* Of a cluster's networks: 10.0.PORT.HOST on Ethernet, and 10.1.0.HOST on IPoIB. */
#define CLUSTER_PREFIX_BITS 24
#define CLUSTER_IPOIB_NETWORK 256
#define CLUSTER_IPOIB_NAME "ib0"

static inline bool fabric_is_cluster(const struct fabric *fabric)
{
	return fabric->settings.host_count;
}

static inline uint32_t host_of_device(const struct fabric *fabric, uint32_t device)
{
	return fabric_is_cluster(fabric) ? device / fabric->device_count % MAX_HOSTS : 0;
}

static inline uint32_t host_of_port(const struct fabric *fabric, uint16_t port)
{
	return host_of_device(fabric, port_id_device(port));
}

static inline struct device_range host_devices(const struct fabric *fabric, uint32_t host)
{
	return (struct device_range){ host * fabric->device_count, fabric->device_count };
}

/* It counts the packets that belong to no queue pair. */
static inline uint16_t host_first_port(const struct fabric *fabric, uint32_t host)
{
	return port_id(host_devices(fabric, host).first, 1);
}

static inline bool host_is_off(const struct host *host)
{
	return host->power_changes % 2;
}

/* With --netdev the first port stands on the interface, and so do guests. In a cluster, all do. */
static inline bool port_faces_network(const struct fabric *fabric, uint16_t port)
{
	return fabric_is_cluster(fabric) ||
	       ((port == port_id(0, 1) || port_has_guest(fabric, port)) &&
		fabric->hosts[0].network.ifindex);
}

/* Whether a fault has come between the hosts of two ports. */
static inline bool ports_are_split(const struct fabric *fabric, uint16_t first, uint16_t second)
{
	return fabric->hosts[host_of_port(fabric, first)].side !=
	       fabric->hosts[host_of_port(fabric, second)].side;
}

/* Each returns the ID of the port that has `gid`, or 0: on any host, and on that one. */
uint16_t fabric_find_port(const struct fabric *fabric, const union ibv_gid *gid);
uint16_t host_find_port(const struct fabric *fabric, uint32_t host, const union ibv_gid *gid);

/* The same among the ports of virtual machines, which may be on any node of a subnet. */
uint16_t fabric_find_guest(const struct fabric *fabric, const union ibv_gid *gid);

/* The host of that name or address, or that has that network namespace; else -1. */
int cluster_find_host(const struct fabric *fabric, const char *name);
int cluster_find_namespace(const struct fabric *fabric, uint64_t namespace);

union ibv_gid cluster_address(uint32_t host, uint32_t network);
void cluster_mac(uint16_t port, uint8_t mac[6]);

/* The port whose MAC that would be. The caller checks that it is. */
uint16_t cluster_port_of_mac(const uint8_t mac[6]);

/* The Ethernet port that an IPv4 address is for, or 0. On InfiniBand, a host's first. */
uint16_t cluster_port_of_address(const struct fabric *fabric, const union ibv_gid *ip);
