/* What libsofthca-heap.so, which --check preloads, tells the adapter of the program's heap. */
#pragma once

#include "util/util.h"

#define HEAP_LIBRARY "libsofthca-heap.so"

struct heap_block {
	uint64_t start, size; /* as the program asked for it; both 0 if there is no block */
	bool is_freed;
	void *freed_by; /* a return address, or NULL */
};

struct heap_service {
	/* The block that has the address. It knows none unless the allocator is glibc's. */
	struct heap_block (*find)(uint64_t address);
	/* Frees a block that `keeps` has kept. */
	void (*release)(void *block);

	/* The adapter sets these two. The first is a quick guess at the second. */
	bool (*may_keep)(const void *block, size_t size);
	/* The program frees the block. Returns whether it stays allocated for now. */
	bool (*keeps)(void *block, size_t size, const void *caller);
};
