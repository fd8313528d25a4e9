/* The streams that iWARP runs on. Each call gives non-blocking descriptors, or a negative errno. */
#pragma once

#include "util/gid.h"

int tcp_listen(uint32_t ifindex, const union ip_address *address, bool own_family_only);

/* Gives both addresses in their own family, even from a listener for both. */
int tcp_accept(int listener, union ip_address *own, union ip_address *peer);

/* Starts to connect. If TCP has the port of `source` in use, it gets another. */
int tcp_connect(uint32_t ifindex, union ip_address *source, const union ip_address *destination);

/* Two ends of a connection on a private loopback port. */
int tcp_pair(int fds[2]);

/* A peer that acknowledges nothing for `patience_ms` ends the stream, whether it is idle or not. */
void tcp_tune(int fd, uint8_t tos, uint32_t patience_ms);
void tcp_set_patience(int fd, uint32_t patience_ms);

/* Whether data waits only because the peer's window is closed. */
bool tcp_is_held_up(int fd);
