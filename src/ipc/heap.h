/* Allocates queues in this process's arena. Callers serialise. */
#pragma once

#include "util/util.h"

/* Returns the offset of a mapped block with undefined contents, or 0. */
uint64_t heap_alloc(size_t size);
void heap_free(uint64_t offset, size_t size);

/* In the child of a fork. */
void heap_forget(void);
