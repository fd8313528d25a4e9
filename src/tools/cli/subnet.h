/* The command's dealings with an InfiniBand subnet: its file, and its nodes by name. */
#pragma once

#include "tools/cli/attachment.h"
#include "tools/cli/options.h"

/* Each returns false after reporting what is wrong. */

/* Builds the subnet of --topology, if that was given. */
bool subnet_read_topology(struct options *options);

/* Maps the subnet. With --node, it makes the attachment that node's. */
bool subnet_enter(struct attachment *attachment, const struct options *options);

bool subnet_find_node(const struct subnet *subnet, const char *name, uint32_t *node);
