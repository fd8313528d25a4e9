/* Allocates queues in an arena, for its owner. Callers serialise. */
#pragma once

#include "ipc/arena.h"

#define HEAP_CLASSES 26

struct size_class {
	uint64_t next, end; /* the unused part of its slab */
	uint64_t *free;
	size_t free_count, free_capacity;
};

/* It is empty when all but `arena` is zero. */
struct heap {
	struct arena *arena;
	uint64_t first_used, used; /* in the first chunk, and in the others */
	struct size_class classes[HEAP_CLASSES];
};

/* Returns the offset of a mapped block with undefined contents, or 0. */
uint64_t heap_alloc(struct heap *heap, size_t size);
void heap_free(struct heap *heap, uint64_t offset, size_t size);
