#include "memory/snapshot.h"

#include "memory/extent.h"
#include "memory/move.h"

/* More than the mappings that a process can have; only those in use are touched. */
#define MAX_COPIES (1U << 17)

struct copy {
	struct vma vma;
	void *pages;
};

/* In a mapping of its own, so that it cannot be among the pages that it describes. */
struct snapshot {
	size_t count;
	struct copy copies[MAX_COPIES];
};

static struct snapshot *current;

static void take(struct snapshot *snapshot)
{
	struct vma_reader reader;
	struct vma vma;

	if (vma_open(&reader, true))
		return;
	for (uint64_t at = 0; snapshot->count < MAX_COPIES && vma_next(&reader, at, &vma);
	     at = vma.end)
		if (extent_is_moved(&vma))
			snapshot->copies[snapshot->count++].vma = vma;
	vma_close(&reader);
	for (size_t i = 0; i < snapshot->count; i++)
		snapshot->copies[i].pages = move_snapshot(&snapshot->copies[i].vma);
}

void snapshot_before_fork(void)
{
	extent_lock();
	current = extent_any() ? move_map_scratch(sizeof(*current)) : NULL;
	if (current)
		take(current);
}

void snapshot_in_parent(void)
{
	for (size_t i = 0; current && i < current->count; i++) {
		const struct copy *copy = &current->copies[i];

		if (copy->pages)
			move_unmap_scratch(copy->pages, copy->vma.end - copy->vma.start);
	}
	if (current)
		move_unmap_scratch(current, sizeof(*current));
	extent_unlock();
}

void snapshot_in_child(void)
{
	for (size_t i = 0; current && i < current->count; i++)
		move_restore_snapshot(&current->copies[i].vma, current->copies[i].pages);
	if (current)
		move_unmap_scratch(current, sizeof(*current));
	extent_forget();
	extent_unlock();
}
