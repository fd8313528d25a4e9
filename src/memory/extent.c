#include "memory/extent.h"

#include "base/os.h"
#include "memory/move.h"
#include "memory/own.h"
#include "shm/session.h"
#include "shm/visit.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

/* Room after each extent in the arena, which the mapping grows into under mremap. */
#define GROWTH_ROOM (64 * GIB)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint32_t count, slot_end;
static _Atomic bool ever_moved;

static struct {
	uint32_t serial;
	uint64_t arena_used, arena_inode;
	struct extent slots[MAX_EXTENTS];
} extents;

void extent_lock(void)
{
	pthread_mutex_lock(&mutex);
}

void extent_unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

bool extent_any(void)
{
	return count;
}

bool extent_any_moved_in(uint64_t start, uint64_t end)
{
	for (uint32_t slot = 0; count && slot < slot_end; slot++) {
		const struct extent_record *record = &session.arena.header->extents[slot];

		if (load_acquire(&record->id) && record->in_arena && start < record->end &&
		    end > record->start)
			return true;
	}
	return false;
}

bool extent_ever_moved(void)
{
	return ever_moved;
}

struct extent *extent_get(uint32_t id)
{
	struct extent *extent = &extents.slots[id % MAX_EXTENTS];

	return id && extent->id == id ? extent : NULL;
}

struct extent *extent_next(struct extent *extent)
{
	for (extent = extent ? extent + 1 : extents.slots; extent < extents.slots + slot_end;
	     extent++)
		if (extent->id)
			return extent;
	return NULL;
}

static bool shows(const struct vma *vma, const struct extent *extent)
{
	return vma->shared && vma->inode == extent->inode && vma->device == extent->device &&
	       vma->offset - vma->start == extent->file_delta;
}

struct extent *extent_behind(const struct vma *vma, uint64_t start, uint64_t end)
{
	for (struct extent *extent = NULL; (extent = extent_next(extent));)
		if (shows(vma, extent) && extent->start <= start && end <= extent->end)
			return extent;
	return NULL;
}

bool extent_is_moved(const struct vma *vma)
{
	return vma->shared && vma->inode == extents.arena_inode && vma->offset >= ARENA_PAGES &&
	       move_is_arena(vma) && !own_is_second_mapping(vma->start);
}

bool extent_slot_is_free(void)
{
	return count < MAX_EXTENTS;
}

static struct extent_record *record_of(const struct extent *extent)
{
	return &session.arena.header->extents[extent - extents.slots];
}

static uint32_t next_id(void)
{
	uint32_t slot = 0;

	while (extents.slots[slot].id)
		slot++;
	extents.serial = extents.serial % ((EXTENT_ID_END >> EXTENT_BITS) - 1) + 1;
	return extents.serial << EXTENT_BITS | slot;
}

static struct extent *publish(struct extent value)
{
	struct extent *extent = &extents.slots[value.id % MAX_EXTENTS];
	struct extent_record *record = record_of(extent);

	*extent = value;
	list_init(&extent->claims);
	mark_raise(&slot_end, value.id % MAX_EXTENTS + 1);
	count++;
	record->in_arena = value.in_arena;
	record->file_delta = value.file_delta;
	store_release(&record->start, value.start);
	store_release(&record->end, value.end);
	store_release(&record->id, value.id);
	return extent;
}

/* Keeps peers' system calls, and the program's signal handlers, off a range. */
static void freeze(uint64_t start, uint64_t end, sigset_t *saved)
{
	sigset_t all;

	store_release(&session.arena.header->frozen_start, start);
	store_release(&session.arena.header->frozen_end, end);
	visit_quiesce();
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, saved);
}

static void thaw(const sigset_t *saved)
{
	store_release(&session.arena.header->frozen_end, 0);
	pthread_sigmask(SIG_SETMASK, saved, NULL);
}

struct extent *extent_create_moved(uint64_t start, uint64_t end)
{
	uint64_t offset = ARENA_PAGES + extents.arena_used;
	uint64_t room = align_up(end - start, GROWTH_ROOM) + GROWTH_ROOM;
	struct stat arena;
	sigset_t signals;

	if (offset + room > ARENA_SIZE || fstat(session.arena.fd, &arena))
		return NULL;
	extents.arena_used += room;
	extents.arena_inode = arena.st_ino;
	ever_moved = true;

	freeze(start, end, &signals);
	end = start + move_in(start, end - start, offset);
	thaw(&signals);
	if (start == end)
		return NULL;
	return publish((struct extent){ .id = next_id(),
					.in_arena = true,
					.start = start,
					.end = end,
					.file_delta = offset - start,
					.device = arena.st_dev,
					.inode = arena.st_ino });
}

struct extent *extent_create_shared(const struct vma *vma, int fd)
{
	struct control_message message = { .code = CONTROL_FILE_SHARE, .a = next_id() };
	struct message_fds fds = { .count = 1, .fd = { fd } };
	uint32_t id = message.a;

	if (session_call(&message, &fds, NULL))
		return NULL;
	return publish((struct extent){ .id = id,
					.start = vma->start,
					.end = vma->end,
					.file_delta = vma->offset - vma->start,
					.device = vma->device,
					.inode = vma->inode });
}

static bool move_out(const struct vma *vma, bool alone)
{
	return alone ? move_out_alone(vma) : move_out_among_threads(vma);
}

/* Cuts a mapping down to the part that shows [from, to) of its file. */
static bool clip(struct vma *vma, uint64_t from, uint64_t to)
{
	uint64_t first = max_u64(vma->offset, from);
	uint64_t last = min_u64(vma->offset + (vma->end - vma->start), to);

	if (first >= last)
		return false;
	vma->start += first - vma->offset;
	vma->end = vma->start + (last - first);
	vma->offset = first;
	return true;
}

/* Makes [start, end) of an extent private again, wherever the program has put it since. */
static void give_back(const struct extent *extent, uint64_t start, uint64_t end, bool alone)
{
	uint64_t from = start + extent->file_delta;
	uint64_t to = end + extent->file_delta + (end == extent->end ? GROWTH_ROOM : 0);
	struct vma_reader reader;
	struct vma vma;
	bool all_moved = true;

	if (start == end || vma_open(&reader, false))
		return;
	if (vma_next(&reader, start, &vma) && shows(&vma, extent) && vma.start <= start &&
	    vma.end >= end) {
		all_moved = clip(&vma, from, to) && move_out(&vma, alone);
	} else {
		vma_close(&reader);
		if (vma_open(&reader, true))
			return;
		for (uint64_t at = 0; vma_next(&reader, at, &vma);) {
			at = vma.end;
			if (extent_is_moved(&vma) && clip(&vma, from, to))
				all_moved &= move_out(&vma, alone);
		}
	}
	vma_close(&reader);
	/* What the program had unmapped is still in the arena. */
	if (all_moved)
		os_punch(session.arena.fd, from, to - from);
}

void extent_shrink(struct extent *extent, uint64_t start, uint64_t end, bool alone)
{
	struct extent_record *record = record_of(extent);
	struct extent old = *extent;
	bool whole = start >= end;
	sigset_t signals;

	if (!whole && start == old.start && end == old.end)
		return;
	if (whole)
		start = end = old.start;

	/* A peer that finds the extent smaller must already find the rest frozen. */
	freeze(old.start, old.end, &signals);
	if (whole)
		store_release(&record->id, 0);
	store_release(&record->start, start);
	store_release(&record->end, end);
	visit_quiesce();
	if (old.in_arena) {
		give_back(&old, old.start, start, alone);
		give_back(&old, end, old.end, alone);
	}
	thaw(&signals);

	extent->start = start;
	extent->end = end;
	if (!whole)
		return;
	store_release(&record->withdrawn, old.id);
own_unmap_withdrawn();
if (!old.in_arena) session_ask(CONTROL_FILE_UNSHARE, old.id, 0, NULL);
	while (!list_empty(&extent->claims))
		list_remove(extent->claims.next);
	extent->id = 0;
	count--;
}

void extent_forget(void)
{
	memset(extents.slots, 0, slot_end * sizeof(extents.slots[0]));
	slot_end = 0;
	extents.arena_used = extents.arena_inode = 0;
	count = 0;
}
