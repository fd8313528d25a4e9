/*
 * A program that reads a mounted tree passes no hook, and so cannot ask for fresh counters. The
 * manager writes them a few times a second while the fabric has members, and when one leaves.
 */
#pragma once

#include "manager/service.h"

/* Returns when it is due again, or NEVER. */
uint64_t mounts_advance(struct service *service, uint64_t now_ns);
