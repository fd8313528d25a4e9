/* Which of the program's descriptors stand for our devices. Each has a value that is not 0. */
#pragma once

#include "base/util.h"

#define DESCRIPTOR_BLOCK 1024
#define DESCRIPTOR_END (DESCRIPTOR_BLOCK * DESCRIPTOR_BLOCK)

/* All zeros is an empty one. */
struct descriptors {
	_Atomic(_Atomic uint64_t *) blocks[DESCRIPTOR_END / DESCRIPTOR_BLOCK];
};

/* Gives 0 for one that is not ours. */
uint64_t descriptors_get(const struct descriptors *descriptors, int fd);

/* Needs the adapter lock, unless the descriptor has a value already. Returns 0 or a negative errno.
 */
int descriptors_set(struct descriptors *descriptors, int fd, uint64_t value);
