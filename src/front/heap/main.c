/* libsofthca-heap.so, which follows the program's allocator for --check. */
#include "front/export.h"
#include "front/heap/blocks.h"
#include "front/interpose/symbols.h"

#include <malloc.h>
#include <unistd.h>

#define CALLER __builtin_return_address(0)
#define ONWARD(name) NEXT(__typeof__(&(name)), #name)

enum allocator {
	NOT_KNOWN_YET,
	GLIBCS,
	ANOTHER,    /* which has more ways in, such as its own operator new */
	SANITIZERS, /* which has checks of its own */
};

static ALWAYS_INLINE enum allocator allocator(void)
{
	static _Atomic enum allocator found;

	if (unlikely(!load_relaxed(&found)))
		found = symbols_next("__sanitizer_get_allocated_size")	      ? SANITIZERS
			: symbols_next("malloc") == symbols_of_libc("malloc") ? GLIBCS
									      : ANOTHER;
	return load_relaxed(&found);
}

static void *noted(void *block, size_t size)
{
	if (block && allocator() == GLIBCS)
		blocks_add(block, ONWARD(malloc_usable_size)(block), size);
	return block;
}

static void release(void *block)
{
	if (allocator() == GLIBCS)
		blocks_remove(block, ONWARD(malloc_usable_size)(block), NULL);
	ONWARD(free)(block);
}

EXPORT struct heap_service softhca_heap = { blocks_find, release };

/* A sanitizer's stacks are to begin in the program, so these end in a jump to it. */
#define ALLOCATE(call, size) (allocator() == GLIBCS ? noted(call, size) : (call))

EXPORT void *malloc(size_t size)
{
	return ALLOCATE(ONWARD(malloc)(size), size);
}

EXPORT void *calloc(size_t count, size_t size)
{
	return ALLOCATE(ONWARD(calloc)(count, size), count * size);
}

EXPORT void *memalign(size_t alignment, size_t size)
{
	return ALLOCATE(ONWARD(memalign)(alignment, size), size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
	return ALLOCATE(ONWARD(aligned_alloc)(alignment, size), size);
}

EXPORT void *valloc(size_t size)
{
	return ALLOCATE(ONWARD(valloc)(size), size);
}

EXPORT void *pvalloc(size_t size)
{
	return ALLOCATE(ONWARD(pvalloc)(size), align_up(size, (uint64_t)getpagesize()));
}

EXPORT int posix_memalign(void **block, size_t alignment, size_t size)
{
	if (allocator() != GLIBCS)
		return ONWARD(posix_memalign)(block, alignment, size);

	int error = ONWARD(posix_memalign)(block, alignment, size);

	if (!error)
		noted(*block, size);
	return error;
}

/* A program that asks may use it all. */
EXPORT size_t malloc_usable_size(void *block)
{
	size_t usable = ONWARD(malloc_usable_size)(block);

	noted(block, usable);
	return usable;
}

static bool may_be_kept(const void *block, size_t usable)
{
	return softhca_heap.may_keep && softhca_heap.may_keep(block, usable);
}

static void end_block(void *block, size_t usable, void *caller)
{
	if (may_be_kept(block, usable) && softhca_heap.keeps(block, usable, caller))
		return;
	if (allocator() == GLIBCS)
		blocks_remove(block, usable, caller);
	ONWARD(free)(block);
}

EXPORT void free(void *block)
{
	if (block && allocator() != SANITIZERS)
		end_block(block, ONWARD(malloc_usable_size)(block), CALLER);
	else
		ONWARD(free)(block);
}

/* A block with a region on it moves whenever it grows, so that the old one can be kept. */
EXPORT void *realloc(void *block, size_t size)
{
	if (allocator() == SANITIZERS)
		return ONWARD(realloc)(block, size);

	size_t usable = block ? ONWARD(malloc_usable_size)(block) : 0;
	void *moved;

	if (block && size > usable && may_be_kept(block, usable)) {
		if ((moved = malloc(size))) {
			memcpy(moved, block, usable);
			end_block(block, usable, CALLER);
		}
		return moved;
	}
	if (block && allocator() == GLIBCS)
		blocks_remove(block, usable, CALLER);
	moved = ONWARD(realloc)(block, size);
	if (!moved && size)
		noted(block, usable);
	return noted(moved, size);
}
