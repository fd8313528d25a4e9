#include "mem/extent.h"

#include "mem/pages_session.h"

/* Extents of moved pages are whole multiples of a unit, which grows as their slots run out. */
#define LEAST_UNIT (2 * MIB)
#define SLOTS_FOR_EACH_DOUBLING 64

/* Peers unmap a smaller one when they next map another. */
#define RECALLED_FROM_BYTES (32 * MIB)

struct extent {
	uint32_t references;
	dev_t device; /* these two are 0 for the arena */
	uint64_t inode;
};

static struct extent slots[MAX_EXTENTS];
static uint32_t count, slot_end, serial;

void extent_reset(void)
{
	while (slot_end)
		slots[--slot_end].references = 0;
	count = 0;
}

static struct extent_record *record_at(uint32_t slot)
{
	return &pages_session->arena.header->extents[slot];
}

/* Takes a reference to one that has the whole mapping. */
static uint32_t find(const struct vma *vma)
{
	for (uint32_t slot = 0; slot < slot_end; slot++) {
		const struct extent_record *record = record_at(slot);
		struct extent *extent = &slots[slot];

		if (extent->references && extent->inode == vma->inode &&
		    extent->device == vma->device && record->start <= vma->start &&
		    vma->end <= record->end && record->file_delta == vma->offset - vma->start) {
			extent->references++;
			return record->id;
		}
	}
	return 0;
}

static uint32_t next_id(void)
{
	uint32_t slot = 0;

	while (slot < slot_end && slots[slot].references)
		slot++;
	serial = serial % ((EXTENT_ID_END >> EXTENT_BITS) - 1) + 1;
	return slot < MAX_EXTENTS ? serial << EXTENT_BITS | slot : 0;
}

static uint32_t publish(uint32_t id, const struct vma *vma)
{
	uint32_t slot = id % MAX_EXTENTS;
	struct extent_record *record = record_at(slot);

	slots[slot] = (struct extent){ 1, vma->device, vma->inode };
	slot_end = (uint32_t)max_u64(slot_end, slot + 1);
	count++;
	record->in_arena = !vma->inode;
	record->file_delta = vma->offset - vma->start;
	store_release(&record->start, vma->start);
	store_release(&record->end, vma->end);
	store_release(&record->id, id);
	return id;
}

uint32_t extent_of_moved(struct range range)
{
	uint64_t unit = LEAST_UNIT << count / SLOTS_FOR_EACH_DOUBLING;
	uint32_t id = find(&(struct vma){ range.start, range.end, ARENA_PAGES + range.start });

	if (id || !(id = next_id()))
		return id;
	range = (struct range){ align_down(range.start, unit), align_up(range.end, unit) };
	return publish(id, &(struct vma){ range.start, range.end, ARENA_PAGES + range.start });
}

uint32_t extent_of_file(const struct vma *vma, int fd)
{
	uint32_t id = find(vma);

	if (id || !(id = next_id()))
		return id;

	struct control_message message = { .code = CONTROL_FILE_SHARE, .extent_id = id };

	return session_call(pages_session, &message, &(struct message_fds){ 1, { fd } }, NULL)
		       ? 0
		       : publish(id, vma);
}

void extent_put(uint32_t id)
{
	if (!id || --slots[id % MAX_EXTENTS].references)
		return;

	struct extent_record *record = record_at(id % MAX_EXTENTS);

	store_release(&record->id, 0);
	count--;
	if (!record->in_arena || record->end - record->start >= RECALLED_FROM_BYTES)
		session_call(
			pages_session,
			CONTROL_REQUEST(CONTROL_RECALL, .extent_id = record->in_arena ? 0 : id),
			NULL, NULL);
}
