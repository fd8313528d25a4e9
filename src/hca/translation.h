/*
 * A guest's keys, which name physical addresses: as they are, or through a list of pages. The
 * arena's DMA maps then lead to the owner's memory. A map is closed as a key is, with
 * visit_quiesce().
 */
#pragma once

#include "ipc/arena.h"
#include "mem/span.h"

/* An indirect key's, or NULL for any other. */
struct key_layout *translation_layout(struct arena *arena, const struct key_record *record);

static inline bool translation_is_needed(struct arena *arena, const struct key_record *record)
{
	const struct key_layout *layout = translation_layout(arena, record);

	return layout && layout->kind != LAYOUT_RANGES;
}

/*
 * Each cuts a span that is not empty to its first run of contiguous memory, and gives that the
 * owner's address. It returns false if the span does not begin in the guest's memory.
 */
bool translate_physical(const struct arena_header *header, struct span *span);
bool translate(struct arena *arena, const struct key_record *record, struct span *span);
