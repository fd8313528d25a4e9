#include "ipc/heap.h"

#include "util/os.h"

/* Blocks are powers of two. The arena is sparse, so the unused end of a large one costs nothing. */
#define SLAB_BYTES (256 * KIB)
#define PUNCH_FROM_BYTES (64 * KIB)

_Static_assert(1ULL << (HEAP_CLASSES - 1) == ARENA_CHUNK, "the largest block is a chunk");

static unsigned class_of(size_t size)
{
	return log2_ceil(max_u64(size, CACHE_LINE));
}

/* Most processes need only the first chunk, and so cost their peers little address space. */
static uint64_t take_slab(struct heap *heap, uint64_t bytes)
{
	uint64_t slab = ARENA_FIRST_HEAP + heap->first_used;

	if (slab + bytes <= ARENA_FIRST_END) {
		heap->first_used += bytes;
		return slab;
	}
	slab = ARENA_HEAP + align_up(heap->used, bytes);
	if (slab + bytes > ARENA_HEAP_END || !arena_at(heap->arena, slab))
		return 0;
	heap->used = slab + bytes - ARENA_HEAP;
	return slab;
}

uint64_t heap_alloc(struct heap *heap, size_t size)
{
	if (size > ARENA_CHUNK)
		return 0;

	struct size_class *class = &heap->classes[class_of(size)];
	uint64_t block_bytes = 1ULL << class_of(size);

	if (class->free_count)
		return class->free[--class->free_count];
	if (class->next == class->end) {
		uint64_t slab_bytes = max_u64(block_bytes, SLAB_BYTES);
		uint64_t slab = take_slab(heap, slab_bytes);

		if (!slab)
			return 0;
		class->next = slab;
		class->end = slab + slab_bytes;
	}
	class->next += block_bytes;
	return class->next - block_bytes;
}

void heap_free(struct heap *heap, uint64_t offset, size_t size)
{
	struct size_class *class = &heap->classes[class_of(size)];
	uint64_t block_bytes = 1ULL << class_of(size);

	if (block_bytes >= PUNCH_FROM_BYTES)
		os_punch(heap->arena->fd, offset, block_bytes);
	if (class->free_count == class->free_capacity) {
		size_t capacity = class->free_capacity * 2 + 16;
		uint64_t *grown = reallocarray(class->free, capacity, sizeof(*grown));

		if (!grown)
			return;
		class->free = grown;
		class->free_capacity = capacity;
	}
	class->free[class->free_count++] = offset;
}
