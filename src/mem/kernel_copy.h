/* Reaches a peer's memory by one system call, on a visit. */
#pragma once

#include "mem/span.h"

/*
 * The last `tail` bytes go in a part of their own. Returns what the functions of reach.h do, or
 * -EPERM if only the owner could make the copy.
 */
int kernel_copy(struct visit *visit, struct peer *peer, struct span span, char *local, bool write,
		uint32_t tail);

enum copy_way kernel_copy_way(struct peer *peer, struct span span);
