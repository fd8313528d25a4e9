/* All of the manager that faces the network: the interface, the UDP port and iWARP's streams. */
#pragma once

#include "manager/demux.h"
#include "manager/streams.h"

struct outside {
	int epoll; /* readable when watchers_serve() has work */
	struct hub hub;
	struct streams streams;
	struct cm_network cm_network;
	struct watcher interface;
	void (*port_changed)(struct outside *outside);
};

/* Returns 0 or a negative errno: -EADDRINUSE if RoCE's port is taken. */
int outside_open(struct outside *outside, struct fabric *fabric, struct cm *cm);

/* Acts on what has expired, and returns the next deadline or NEVER. */
uint64_t outside_advance(struct outside *outside, uint64_t now_ns);

/* Whether another host has yet to be told that a connection has ended. */
bool outside_is_parting(struct outside *outside);
