/* What a cluster's programs find: its hosts by name, an ssh, and defaults for MPI. */
#pragma once

#include "tools/cluster/cluster.h"

/* Both return false after reporting. */
bool environment_write_files(const struct cluster *cluster);

/* For a child that has entered the host. */
bool environment_set(const struct cluster *cluster, uint32_t host);
