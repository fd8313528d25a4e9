/*
 * Makes and moves mappings by bare system calls, so that it may be used while threads are stopped.
 */
#pragma once

#include "util/util.h"

/* Maps part of a file shared and writable. mlockall neither locks it nor fills it. Or NULL. */
void *mapping_create_unlocked(int fd, uint64_t offset, size_t length, int more_flags);

/* Zeroed private pages, or NULL. */
void *mapping_create_scratch(size_t length);
void mapping_destroy_scratch(void *scratch, size_t length);

/* Copies whole pages to zeroed ones, of which it leaves untouched those that stay zero. */
void mapping_copy(uint64_t from, uint64_t to, size_t length);

/* Moves readable private pages to another address, over whatever is there. */
void mapping_move(uint64_t from, uint64_t to, size_t length);

/* Maps part of a file shared, unlocked, and out of the reach of fork and core dumps; or NULL. */
void *mapping_create_shared(int fd, uint64_t offset, size_t length);
