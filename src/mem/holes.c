#include "mem/holes.h"

#include "mem/move.h"
#include "mem/pages_session.h"
#include "util/os.h"

#define UNIT_SHIFT 12
#define STEP_BYTES 1024

/* No part is used twice. */
static uint64_t used;

static struct range offsets_of(uint64_t map, struct range range)
{
	return (struct range){ map + (range.start >> UNIT_SHIFT),
			       map + ((range.end - 1) >> UNIT_SHIFT) + 1 };
}

static uint64_t map_bytes(struct range region)
{
	return align_up(range_length(region) >> UNIT_SHIFT, os_page_size());
}

bool holes_add(uint64_t *map, struct range region, struct range hole)
{
	uint8_t marks[STEP_BYTES];

	if (!move_has_arena() || !os_may_write_up_to(ARENA_SIZE))
		return false;
	if (!*map) {
		if (map_bytes(region) > ARENA_SIZE - ARENA_HOLES - used)
			return false;
		*map = ARENA_HOLES + used - (region.start >> UNIT_SHIFT);
		used += map_bytes(region);
	}
	memset(marks, 1, sizeof(marks));
	for (struct range rest = offsets_of(*map, hole); !range_is_empty(rest);) {
		long count = sys_call(SYS_pwrite64, pages_session->arena.fd, marks,
				      min_u64(range_length(rest), sizeof(marks)), rest.start);

		if (count <= 0)
			return false;
		rest.start += (uint64_t)count;
	}
	return true;
}

void holes_free(uint64_t map, struct range region)
{
	if (map && move_has_arena())
		os_punch(pages_session->arena.fd, offsets_of(map, region).start, map_bytes(region));
}

bool holes_meet(const struct arena *arena, uint64_t map, struct range range)
{
	uint8_t marks[STEP_BYTES];

	if (!map || range_is_empty(range))
		return false;
	for (struct range rest = offsets_of(map, range); !range_is_empty(rest);) {
		long count = sys_call(SYS_pread64, arena->fd, marks,
				      min_u64(range_length(rest), sizeof(marks)), rest.start);

		if (count <= 0 || memchr(marks, 1, (size_t)count))
			return true;
		rest.start += (uint64_t)count;
	}
	return false;
}
