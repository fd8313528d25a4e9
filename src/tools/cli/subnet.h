/* The command's dealings with an InfiniBand subnet's file, and with nodes and hosts by name. */
#pragma once

#include "tools/cli/attachment.h"
#include "tools/cli/options.h"

/* Each returns false after reporting what is wrong. */

/* Builds the subnet of --topology, if that was given. */
bool subnet_read_topology(struct options *options);

/* Maps the subnet, if there is one, and makes the attachment that of its node or host. */
bool view_enter(struct attachment *attachment, const struct options *options);

bool view_find_host(const struct fabric *fabric, const char *name, uint32_t *host);
bool subnet_find_node(const struct subnet *subnet, const char *name, uint32_t *node);
