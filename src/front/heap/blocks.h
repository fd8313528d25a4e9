/* The table of the program's heap blocks. It takes no lock, and allocates only by mmap. */
#pragma once

#include "abi/heap_blocks.h"

/* `usable` is what malloc_usable_size() gives. */
void blocks_add(const void *block, size_t usable, size_t size);
void blocks_remove(const void *block, size_t usable, void *caller);

struct heap_block blocks_find(uint64_t address);
