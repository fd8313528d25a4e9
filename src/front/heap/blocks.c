/*
 * A block has one word, in a shadow of the address space. There is a shadow for each of four ranges
 * of sizes, with a word for each granule of the least size. So no two blocks share a word, and the
 * block that has an address begins at most a few granules before it.
 */
#include "front/heap/blocks.h"

#include "util/syscall.h"

#include <sys/mman.h>

#define LEVELS 4
#define LEVEL_BITS 7
#define SIZE_BITS 36
#define IS_FREED (1ULL << 63)

#define LEAF_BITS 16
#define LEAVES 32768
#define LEAF_PROBES 64
#define CALLERS 4096

extern void *current_break __asm__("__curbrk");

/* Parts of the shadows, in a hash table. */
static struct {
	_Atomic uint64_t id; /* 0 if the place is free */
	_Atomic(_Atomic uint64_t *) words;
} leaves[LEAVES];

/* Who has lately freed what. */
static struct {
	_Atomic uint64_t start;
	_Atomic(void *) caller;
} callers[CALLERS];

/* glibc's least block takes 32 bytes. */
static unsigned granule_bits(unsigned level)
{
	return 5 + level * LEVEL_BITS;
}

static unsigned level_of(size_t usable)
{
	unsigned level = 0;

	while (level < LEVELS - 1 && usable >> granule_bits(level + 1))
		level++;
	return level;
}

static NOINLINE _Atomic uint64_t *make_leaf(_Atomic(_Atomic uint64_t *) *place)
{
	size_t bytes = sizeof(uint64_t) << LEAF_BITS;
	long address = sys_call(SYS_mmap, NULL, bytes, PROT_READ | PROT_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	_Atomic uint64_t *words = NULL;

	if (address > 0 &&
	    !atomic_compare_exchange_strong(place, &words, to_pointer((uint64_t)address)))
		sys_call(SYS_munmap, address, bytes);
	return *place;
}

static ALWAYS_INLINE _Atomic uint64_t *word_of(unsigned level, uint64_t granule, bool makes)
{
	uint64_t id = (granule >> LEAF_BITS) * LEVELS + level + 1;

	for (uint64_t probe = 0; probe < LEAF_PROBES; probe++) {
		__typeof__(&leaves[0]) leaf = &leaves[(id * 5 + probe) % LEAVES];
		uint64_t found = load_acquire(&leaf->id);

		if (!found && !makes)
			break;
		if (!found && atomic_compare_exchange_strong(&leaf->id, &found, id))
			found = id;
		if (found != id)
			continue;

		_Atomic uint64_t *words = load_acquire(&leaf->words);

		if (unlikely(!words) && makes)
			words = make_leaf(&leaf->words);
		return words ? words + granule % (1U << LEAF_BITS) : NULL;
	}
	return NULL;
}

void blocks_add(const void *block, size_t usable, size_t size)
{
	unsigned level = level_of(usable), bits = granule_bits(level);
	_Atomic uint64_t *word = word_of(level, (uintptr_t)block >> bits, true);

	if (word && !(size >> SIZE_BITS))
		store_relaxed(word, (uintptr_t)block % (1ULL << bits) << SIZE_BITS | size);
}

/* Any other memory than that below the break may come to be the program's own mapping. */
void blocks_remove(const void *block, size_t usable, void *caller)
{
	unsigned level = level_of(usable);
	_Atomic uint64_t *word = word_of(level, (uintptr_t)block >> granule_bits(level), false);
	size_t place = (uintptr_t)block / 32 % CALLERS;

	if (word)
		store_relaxed(word, block < __atomic_load_n(&current_break, __ATOMIC_RELAXED)
					    ? load_relaxed(word) | IS_FREED
					    : 0);
	store_relaxed(&callers[place].start, (uintptr_t)block);
	store_relaxed(&callers[place].caller, caller);
}

/* A block that has been freed may lie under a newer one. */
struct heap_block blocks_find(uint64_t address)
{
	struct heap_block freed = { 0 };

	for (unsigned level = 0; level < LEVELS; level++) {
		unsigned bits = granule_bits(level);
		uint64_t reach = 1ULL << (level < LEVELS - 1 ? LEVEL_BITS : SIZE_BITS - bits);

		for (uint64_t back = 0; back <= min_u64(reach, address >> bits); back++) {
			uint64_t granule = (address >> bits) - back;
			_Atomic uint64_t *place = word_of(level, granule, false);
			uint64_t word = place ? load_relaxed(place) : 0;
			struct heap_block block = { (granule << bits) +
							    ((word & ~IS_FREED) >> SIZE_BITS),
						    word % (1ULL << SIZE_BITS), word & IS_FREED };

			if (address - block.start >= block.size)
				continue;
			if (!block.is_freed)
				return block;
			freed = freed.size ? freed : block;
		}
	}
	if (callers[freed.start / 32 % CALLERS].start == freed.start)
		freed.freed_by = callers[freed.start / 32 % CALLERS].caller;
	return freed;
}
