/*
 * Checks the transfers into and out of memory that may not be the program's any more, for --check,
 * AddressSanitizer and valgrind. Only the owner can judge its memory, and a peer makes the copy.
 * So the owner marks the keys that are in doubt, and whoever uses one leaves a note in its arena.
 */
#pragma once

#include "diag/stack.h"
#include "hca/mr.h"

/* The request that this thread is carrying out, or NULL. */
extern THREAD_LOCAL struct stack *accesses_request;

/* Before any verb. Finds out which of the three there are. */
void accesses_start(struct hca *hca);

/* See struct debug_ops. */
void accesses_note_region(struct mr *mr);
void accesses_note(struct arena *arena, uint32_t key, struct span span, bool writes);

/* Judges what has been noted. It waits for a thread that is doing so. */
void accesses_judge(struct hca *hca);

static inline void accesses_judge_any(struct hca *hca)
{
	const struct arena_header *header = hca->session.arena.header;

	if (header && unlikely(load_relaxed(&header->watched.has_accesses)))
		accesses_judge(hca);
}

/* After a region has gone. */
void accesses_note_region_end(struct hca *hca);

/* For libsofthca-heap.so; see struct heap_service. */
bool accesses_may_keep(const void *block, size_t size);
bool accesses_keep(void *block, size_t size);

/* In the child of a fork. */
void accesses_forget(void);
