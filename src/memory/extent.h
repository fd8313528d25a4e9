/*
 * Extents: the runs of this process's pages that peers may map. Callers hold extent_lock(), and
 * allocate nothing under it, since an allocator's own madvise call can need it.
 */
#pragma once

#include "base/list.h"
#include "base/vma.h"
#include "shm/records.h"

struct extent {
	uint32_t id; /* 0 if the slot is free */
	bool in_arena;
	uint64_t start, end, file_delta;
	dev_t device;
	uint64_t inode;
	struct list claims;
};

void extent_lock(void);
void extent_unlock(void);

/* These three need no lock. */
bool extent_any(void);
bool extent_any_moved_in(uint64_t start, uint64_t end);
bool extent_ever_moved(void);

/* Returns the extent of that ID, or NULL if it has been withdrawn. */
struct extent *extent_get(uint32_t id);

/* Steps through the extents: start with NULL. */
struct extent *extent_next(struct extent *extent);

/* Returns the extent that the mapping shows, at the addresses where it was made, or NULL. */
struct extent *extent_behind(const struct vma *vma, uint64_t start, uint64_t end);

/* Whether the mapping shows moved pages of this process's, at whatever address. */
bool extent_is_moved(const struct vma *vma);

bool extent_slot_is_free(void);

/* Moves private pages. The caller is the only thread at work. NULL on failure. */
struct extent *extent_create_moved(uint64_t start, uint64_t end);

/* Publishes a shared mapping of the file `fd`. NULL on failure. */
struct extent *extent_create_shared(const struct vma *vma, int fd);

/*
 * Gives the program back the pages outside [start, end); all of them, and frees the extent, if
 * that is empty. `alone` says that no other thread is at work.
 */
void extent_shrink(struct extent *extent, uint64_t start, uint64_t end, bool alone);

/* In the child of a fork. */
void extent_forget(void);
