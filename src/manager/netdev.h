/* A port's MAC, addresses, state and MTU, as the host's interfaces give them. */
#pragma once

#include "abi/hosts.h"

/* Modified EUI-64, as in RFC 4291. */
__be64 netdev_eui64(const uint8_t mac[6]);
union ibv_gid netdev_link_local(const uint8_t mac[6]);

/* For a fabric without an interface of its own: adds every address that the host has now. */
void netdev_add_host_addresses(struct port *port);

/* For a cluster's host, whose namespace is the caller's. Returns 0 or a negative errno. */
int netdev_adopt(struct fabric *fabric, uint32_t host);

/* Makes the first port as its interface now is. Returns whether anything has changed. */
bool netdev_refresh(struct fabric *fabric);

/* Returns a descriptor that becomes readable when any interface changes, or a negative errno. */
int netdev_subscribe(void);
void netdev_drain(int fd);
