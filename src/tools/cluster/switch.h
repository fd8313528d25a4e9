/*
 * The switch of a cluster whose links have a rate or a delay. It is our own because many kernels
 * lack the queueing disciplines that delay and mark, and a user namespace cannot load them.
 */
#pragma once

#include "tools/cluster/cluster.h"

/* Starts its thread. Returns false after reporting. */
bool switch_start(struct cluster *cluster);
