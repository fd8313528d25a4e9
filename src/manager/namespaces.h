/* The network namespaces of a cluster's hosts, in which the manager opens their sockets. */
#pragma once

#include "util/util.h"

/* Takes over `fd`, and enters it. Returns 0 or a negative errno. */
int namespaces_add(uint32_t host, int fd);

/* Sockets are then that host's. Outside a cluster it does nothing. Returns as above. */
int namespaces_enter(uint32_t host);
