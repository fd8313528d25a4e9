/* Small services for IP sockets. Those that can fail return a negative errno. */
#pragma once

#include "util/gid.h"

/* Non-blocking and close-on-exec, and held to the interface if `ifindex` is not 0. */
int sockets_open(int family, int type, uint32_t ifindex);

/* Closes a socket on which a call has just failed, and returns that error. */
int sockets_abandon(int fd);

int sockets_set(int fd, int level, int name, int value);

/* Returns 0 if the socket has no such option. */
int sockets_get(int fd, int level, int name);

union ip_address sockets_own_name(int fd);

/* Finds the source address by which the interface reaches `destination`. Nothing is sent. */
int sockets_route(uint32_t ifindex, const union ip_address *destination, union ip_address *source);

/*
 * For a process that is out of descriptors: closes a listener's next connection, which would
 * otherwise stay readable for ever. `*spare_fd` is any descriptor that is kept for this.
 */
void sockets_refuse_caller(int listener, int *spare_fd);
