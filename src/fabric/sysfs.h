/* The real directory tree that the library shows in place of /sys and /dev for the adapters. */
#pragma once

#include "shm/traffic.h"

/* Builds it in the fabric's directory. Returns 0 or a negative errno. */
int sysfs_build(int directory_fd, struct fabric *fabric);

int sysfs_update_network_port(int directory_fd, struct fabric *fabric);
int sysfs_update_counters(int directory_fd, struct fabric *fabric, const struct port_traffic *sum);
