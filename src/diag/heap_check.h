/*
 * What --check knows of the heap: the blocks that libsofthca-heap.so has seen, and those that the
 * program has freed under a region. These stay allocated for a while, so that a transfer into one
 * is known for a mistake and damages nothing.
 */
#pragma once

#include "abi/heap_blocks.h"
#include "diag/stack.h"
#include "hca/hca.h"

/* Its address is NULL without that library. */
extern struct heap_service softhca_heap __attribute__((weak, visibility("default")));

struct kept_block {
	void *block;
	size_t size;
	const struct stack *freed_at;
};

struct heap_mistake {
	struct access access;
	struct heap_block block;
	const struct stack *registered_at, *freed_at; /* each may be NULL */
};

/* For a receive on a watched region. It is named if the stack of its sender is not known. */
void heap_check_note_receive(struct range buffer, const struct stack *posted_at);

void heap_check_report(struct hca *hca, const struct heap_mistake *mistake);
void heap_check_release(void *block);

/* Callers serialise the rest. */

/* Whether a region is on freed memory, or reaches beyond the block that it is on. */
bool heap_check_doubts(struct range region);

/* Returns whether it is a mistake that has not been reported. */
bool heap_check_judge(struct hca *hca, const struct access *access, struct heap_mistake *mistake);

/* These return a block to release, or NULL. The first makes room. */
void *heap_check_keep(const struct kept_block *freed);
/* Takes a block for which the test holds. Without one, takes the oldest if too much is kept. */
void *heap_check_take(bool (*is_done_with)(struct range block));
