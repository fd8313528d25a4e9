/*
 * The mechanics of moving this process's pages onto its arena and back. A moved page's offset is
 * ARENA_PAGES plus its address, so regions that share a page or touch need no care.
 *
 * Nothing here allocates or calls into libc, so all may be called during a stop. Callers hold
 * claims_lock().
 */
#pragma once

#include "abi/records.h"
#include "util/vma.h"

/* The addresses whose pages are in the arena. */
extern struct range_set moved_pages;

uint64_t move_count_bytes(void);

/* Forgets them, for a process that has a new arena. */
void move_reset(void);

/* False if the program has closed the arena's descriptor. */
bool move_has_arena(void);

/* Needs no lock, and holds in the child of a fork too. */
bool move_has_ever_moved(void);

/* Whether the mapping shows moved pages: at any address, or at their own. */
bool move_is_of_arena(const struct vma *vma);
bool move_is_in_place(const struct vma *vma);

/* Returns PAGES_MOVED if the part of the mapping is moved, or seems able to be; else why not. */
enum page_verdict move_judge(const struct vma *vma, struct range part);

/* Whether the process can afford the mappings that moving the range would add. */
bool move_has_room(struct range range);

/* During a stop. Untouched pages stay untouched. After a failure, a part may have been moved. */
enum page_verdict move_in(struct range range);

/* During a stop: makes the moved pages in the range private. Some may be left. */
void move_out(struct range range);

/* Gives their memory back, and leaves them moved. */
void move_zero(struct range range);

/* Frees moved pages that the program maps no longer. */
void move_free(struct range range);

/* Copies what a mapping of the arena shows to zeroed pages. */
void move_copy_out(const struct vma *vma, uint64_t to);

/*
 * Pages that have come back do not always merge with their neighbours. This makes a range of such
 * private mappings one, and returns whether it did. No other thread may touch it meanwhile.
 */
bool move_rejoin(struct range range);
