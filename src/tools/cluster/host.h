/* A host: its namespaces, what is mounted in them, and its power. Failures are reported. */
#pragma once

#include "tools/cluster/cluster.h"

/* Gives the first process what it needs of its own, before the manager starts. */
bool hosts_prepare(struct cluster *cluster);

/* `doorbell` is an eventfd, for the manager. */
bool host_create(struct cluster *cluster, uint32_t host, int doorbell);

/* For a child, which then has the signals and limits that the command was started with. */
bool host_enter(const struct cluster *cluster, uint32_t host, const char *directory);

/* Each is for the hosts from `first` to before `end`. Booting starts what runs on every host. */
bool hosts_boot(struct cluster *cluster, uint32_t first, uint32_t end);
void hosts_kill(const struct cluster *cluster, uint32_t first, uint32_t end);

/* Its processes end, and it forgets what was in memory. */
void host_power_off(struct cluster *cluster, uint32_t host);
