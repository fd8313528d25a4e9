/*
 * The mechanics of moving this process's pages onto its arena and back. Nothing here allocates
 * from the heap or writes outside the stack, since the heap's pages may be the ones on the move.
 */
#pragma once

#include "base/vma.h"

/* Whether the mapping is of any process's arena: a child can inherit its parent's. */
bool move_is_arena(const struct vma *vma);

/*
 * Moves private read-write pages to `offset` in the arena, leaving untouched ones untouched.
 * No other thread may write to them meanwhile. Returns how many bytes were moved.
 */
uint64_t move_in(uint64_t start, uint64_t length, uint64_t offset);

/* Makes a shared mapping of the arena anonymous. No other thread may touch it meanwhile. */
bool move_out_alone(const struct vma *vma);

/*
 * Makes a shared mapping of the arena private while other threads use it. The result is a private
 * mapping of a hole in the arena, which acts as anonymous memory in all but a few calls.
 */
bool move_out_among_threads(const struct vma *vma);

/* Turns private memory into one anonymous mapping. No other thread may touch it meanwhile. */
void move_make_anonymous(const struct vma *vma);

/* Returns an anonymous copy of a shared mapping of the arena, or NULL. */
void *move_snapshot(const struct vma *vma);

/* Puts a snapshot in the mapping's place; without one, a private view of the arena. */
void move_restore_snapshot(const struct vma *vma, void *snapshot);

/* mmap and munmap, unseen by sanitizers and by memory hooks such as those of UCX. */
void *move_map_scratch(uint64_t length);
void move_unmap_scratch(void *scratch, uint64_t length);
