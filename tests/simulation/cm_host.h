/* One host's connection manager, with an address on a network that the caller provides. */
#pragma once

#include "manager/cm/cm_private.h"

#define SERVICE_PORT 7

struct cm_host {
	struct fabric fabric;
	struct cm cm;
	struct cm_channel channel;
	struct cm_network network;
	union ibv_gid gid;
};

/* Its address is 192.0.2.NUMBER. */
void cm_host_init(struct cm_host *host, uint32_t number, uint64_t seed,
		  void (*send)(struct cm_network *, const struct address *, const uint8_t *));

/* Destroys its IDs, lets every timer run out, and aborts if anything is left. */
void cm_host_fini(struct cm_host *host);

/* Both abort if they fail. */
struct cm_id *cm_host_listen(struct cm_host *host, bool is_datagram);
struct cm_id *cm_host_connect(struct cm_host *host, const union ibv_gid *to, bool is_datagram);
