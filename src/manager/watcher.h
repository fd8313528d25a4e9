/*
 * The manager's descriptors that face the network or the subnet. They share one epoll descriptor.
 */
#pragma once

#include "util/util.h"

struct watcher {
	int fd;
	uint32_t events; /* 0 while it is not watched */
	void (*ready)(struct watcher *watcher);
};

/* `events` has EPOLLIN and the like, or is 0. Returns 0 or a negative errno. */
int watcher_set(int epoll, struct watcher *watcher, uint32_t events);

/* Calls those that are ready, a bounded number of times. Each may free any other. */
void watchers_serve(int epoll);
