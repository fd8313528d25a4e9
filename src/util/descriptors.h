/* A value for each of some descriptors, or other small numbers. It needs no lock. */
#pragma once

#include "util/util.h"

#define DESCRIPTOR_BLOCK 1024
#define DESCRIPTOR_END (DESCRIPTOR_BLOCK * DESCRIPTOR_BLOCK)

/* All zeros is an empty one. */
struct descriptors {
	_Atomic(_Atomic uint64_t *) blocks[DESCRIPTOR_END / DESCRIPTOR_BLOCK];
};

/* Gives 0 for one that has none. */
uint64_t descriptors_get(const struct descriptors *descriptors, int fd);

/* Returns 0 or a negative errno. */
int descriptors_set(struct descriptors *descriptors, int fd, uint64_t value);
