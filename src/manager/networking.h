/* All of the manager that faces the network: the interface, the UDP ports and iWARP's streams. */
#pragma once

#include "manager/demux.h"
#include "manager/streams.h"

struct networking {
	int epoll; /* readable when watchers_serve() has work */
	struct fabric *fabric;
	struct cm *cm;
	struct demux *demuxes; /* by host */
	struct streams streams;
	struct cm_network cm_network;
	struct watcher interface;
	void (*port_changed)(struct networking *networking);
};

/* Returns 0 or a negative errno: -EADDRINUSE if RoCE's port is taken. */
int networking_open(struct networking *networking, struct fabric *fabric, struct cm *cm);

/* Takes over the descriptor of a cluster's host's network namespace. Returns as above. */
int networking_add_host(struct networking *networking, uint32_t host, int namespace_fd);

/* Gives the UDP ports up. */
void networking_close(struct networking *networking);

/* Acts on what has expired, and returns the next deadline or NEVER. */
uint64_t networking_advance(struct networking *networking, uint64_t now_ns);

/* Whether another host has yet to be told that a connection has ended. */
bool networking_is_parting(struct networking *networking);
