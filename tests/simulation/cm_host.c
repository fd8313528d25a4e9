#include "cm_host.h"

#include "manager/settings.h"

#include <stdlib.h>

static int route(struct cm_network *network, UNUSED uint32_t number,
		 const union ip_address *destination, union ip_address *source)
{
	(void)destination;
	*source = gid_to_ip(&container_of(network, struct cm_host, network)->gid, 0);
	return 0;
}

static void count_nothing(struct cm_channel *channel, int change)
{
	(void)channel, (void)change;
}

void cm_host_init(struct cm_host *host, uint32_t number, uint64_t seed,
		  void (*send)(struct cm_network *, const struct address *, const uint8_t *))
{
	if (!host->fabric.device_count)
		settings_build_fabric(&(struct fabric_settings){ "simulation", 1, 1 },
				      &host->fabric);
	host->fabric.hosts[0].network.ifindex = 1;
	host->gid = gid_from_ipv4(htobe32(0xc0000200 | number));
	/*
	 * In place of the real host's addresses, one of which might be the other simulated host's.
	 */
	for (unsigned i = 2; i < GID_TABLE_SIZE; i++)
		fabric_port(&host->fabric, port_id(0, 1))->gids[i].gid = host->gid;
	host->network = (struct cm_network){ route, send };
	cm_init(&host->cm, &host->fabric, seed);
	host->cm.network = &host->network;
	cm_channel_init(&host->cm, &host->channel, count_nothing);
}

void cm_host_fini(struct cm_host *host)
{
	uint32_t number = 0;

	cm_channel_fini(&host->cm, &host->channel);
	for (uint64_t now_ns = host->cm.now_ns; now_ns != UINT64_MAX;)
		now_ns = cm_advance(&host->cm, now_ns);
	if (table_next(&host->cm.ids, &number) || host->cm.half_open)
		abort();
	table_fini(&host->cm.ids);
}

static struct cm_id *new_id(struct cm_host *host, bool is_datagram)
{
	struct cm_id *id = cm_id_create(&host->cm, &host->channel,
					is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP, is_datagram);

	if (!id)
		abort();
	id->uid = 1;
	return id;
}

struct cm_id *cm_host_listen(struct cm_host *host, bool is_datagram)
{
	union ip_address any = { .in = { AF_INET, htobe16(SERVICE_PORT) } };
	struct cm_id *id = new_id(host, is_datagram);

	if (cm_bind(&host->cm, id, &any, true) || cm_listen(&host->cm, id))
		abort();
	return id;
}

struct cm_id *cm_host_connect(struct cm_host *host, const union ibv_gid *to, bool is_datagram)
{
	union ip_address none = { .in6 = { 0 } },
			 destination = gid_to_ip(to, htobe16(SERVICE_PORT));
	struct rdma_ucm_conn_param param = { .qp_num = 100, .valid = 1 };
	struct cm_id *id = new_id(host, is_datagram);

	if (cm_resolve_address(&host->cm, id, &none, &destination, 0))
		abort();
	cm_event_purge(&host->cm, id, NULL);
	if (host->cm.protocol->connect(&host->cm, id, &param))
		abort();
	return id;
}
