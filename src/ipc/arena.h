/*
 * A member's arena: one sparse memfd that holds all that its peers work on.
 *
 *   header; first keys, queue pairs and heap    mapped whole, as a short first chunk
 *   further keys, queue pairs and heap          mapped in chunks, on first use
 *   completion rings                            mapped one by one, and never reused
 *   buffers for copies that the owner makes     not mapped
 *   the program's moved pages                   mapped by extent
 *   the figures of abi/figures.h                not mapped
 *   maps of the holes in regions                not mapped
 */
#pragma once

#include "abi/records.h"

#define ARENA_CHUNK (32 * MIB)
#define ARENA_CHUNKS 2048

#define ARENA_MAX_KEYS (1U << 22)
#define ARENA_MAX_QPS (1U << 21)

#define ARENA_FIRST_KEYS (256 * KIB)
#define ARENA_FIRST_QPS (1 * MIB)
#define ARENA_FIRST_HEAP (2 * MIB)
#define ARENA_FIRST_END (8 * MIB)
#define ARENA_KEYS (1 * ARENA_CHUNK)
#define ARENA_QPS (9 * ARENA_CHUNK)
#define ARENA_HEAP (25 * ARENA_CHUNK)
#define ARENA_HEAP_END (ARENA_CHUNKS * ARENA_CHUNK)
#define ARENA_RINGS (1ULL << 40)
#define ARENA_BUFFERS (1ULL << 55)
#define ARENA_PAGES (1ULL << 56)
#define ARENA_ADDRESS_END (1ULL << 57) /* of the pages that can move */
#define ARENA_FIGURES (1ULL << 58)
#define ARENA_HOLES (1ULL << 59)
#define ARENA_SIZE (1ULL << 62)

#define ARENA_FILE_NAME "softhca-arena"

_Static_assert(sizeof(struct arena_header) <= ARENA_FIRST_KEYS, "the header fits");
_Static_assert(ARENA_KEYS + ARENA_MAX_KEYS * sizeof(struct key_record) <= ARENA_QPS,
	       "the keys fit");
_Static_assert(ARENA_QPS + ARENA_MAX_QPS * sizeof(struct qp_record) <= ARENA_HEAP, "QPs fit");

struct session;

/* One process's view of an arena. Any thread may use it. */
struct arena {
	struct arena_header *header;
	struct key_cipher key_cipher; /* a copy of the header's */
	int fd;
	struct session *session; /* whose view it is; NULL in the manager and the commands */
	_Atomic(char *) chunks[ARENA_CHUNKS];
};

/* Both take a zeroed `arena`, and return 0 or a negative errno. arena_open() takes over `fd`. */
int arena_create(struct arena *arena);
int arena_open(struct arena *arena, int fd);
void arena_close(struct arena *arena);

char *arena_map_chunk(struct arena *arena, uint64_t index);

/* No object crosses a chunk's end. Returns NULL if the chunk cannot be mapped. */
static ALWAYS_INLINE void *arena_at(struct arena *arena, uint64_t offset)
{
	uint64_t index = offset / ARENA_CHUNK % ARENA_CHUNKS;
	char *chunk = load_acquire(&arena->chunks[index]);

	if (unlikely(!chunk) && !(chunk = arena_map_chunk(arena, index)))
		return NULL;
	return chunk + offset % ARENA_CHUNK;
}

/* Whether that many bytes at an offset that cannot be trusted lie within one chunk. */
static inline bool arena_has(uint64_t offset, uint64_t bytes)
{
	return offset % ARENA_CHUNK + bytes <=
	       (offset / ARENA_CHUNK % ARENA_CHUNKS ? ARENA_CHUNK : ARENA_FIRST_END);
}

/* These two return NULL as arena_at() does. */
static ALWAYS_INLINE struct key_record *arena_key(struct arena *arena, uint32_t index)
{
	uint64_t offset = (uint64_t)index * sizeof(struct key_record);

	if (likely(offset < ARENA_FIRST_QPS - ARENA_FIRST_KEYS))
		return (struct key_record *)((char *)arena->header + ARENA_FIRST_KEYS + offset);
	return arena_at(arena, ARENA_KEYS + offset);
}

static inline struct qp_record *arena_qp(struct arena *arena, uint32_t index)
{
	uint64_t offset = (uint64_t)index * sizeof(struct qp_record);

	return arena_at(arena,
			offset + (offset < ARENA_FIRST_HEAP - ARENA_FIRST_QPS ? ARENA_FIRST_QPS
									      : ARENA_QPS));
}
