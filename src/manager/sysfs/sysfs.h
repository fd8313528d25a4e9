/* The real directory tree that the library shows in place of /sys and /dev for the adapters. */
#pragma once

#include "abi/model.h"
#include "abi/subnet.h"
#include "ipc/traffic.h"

/* The adapters that some programs see, and the directory that their tree is in. */
struct sysfs {
	int directory_fd;
	struct fabric *fabric;
	struct subnet *subnet; /* or NULL */
	struct device_range devices;
	bool has_tree[MODELS];
};

/* Each returns 0 or a negative errno. */
int sysfs_build(struct sysfs *sysfs, enum model model);
int sysfs_update_port(const struct sysfs *sysfs, uint16_t port_id);
int sysfs_update_description(const struct sysfs *sysfs, uint32_t device);
int sysfs_update_presence(const struct sysfs *sysfs, uint32_t device);

/* `sum` may be NULL. A subnet has its own counts. */
int sysfs_update_counters(const struct sysfs *sysfs, const struct port_traffic *sum);

struct sysfs_path {
	char text[512];
};

/* The device's node_desc, from the directory. Writing to it changes the description. */
struct sysfs_path sysfs_description_path(const struct sysfs *sysfs, enum model model,
					 uint32_t device);
