/* All of the manager that faces the network: the interface, the UDP port and iWARP's streams. */
#pragma once

#include "manager/demux.h"
#include "manager/streams.h"

struct networking {
	int epoll; /* readable when watchers_serve() has work */
	struct demux demux;
	struct streams streams;
	struct cm_network cm_network;
	struct watcher interface;
	void (*port_changed)(struct networking *networking);
};

/* Returns 0 or a negative errno: -EADDRINUSE if RoCE's port is taken. */
int networking_open(struct networking *networking, struct fabric *fabric, struct cm *cm);

/* Acts on what has expired, and returns the next deadline or NEVER. */
uint64_t networking_advance(struct networking *networking, uint64_t now_ns);

/* Whether another host has yet to be told that a connection has ended. */
bool networking_is_parting(struct networking *networking);
