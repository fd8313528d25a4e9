/* Asking a member for what abi/figures.h has, and reading its answer. */
#pragma once

#include "ipc/arena.h"

/* Visitors write the last; see abi/watched.h. */
enum inquiry_part { INQUIRY_QPS, INQUIRY_CQS, INQUIRY_HANGS, INQUIRY_STACKS };

/* Asks for the figures, and for that many looks at the waits. `doorbell` is the member's. */
void inquiry_ask(struct arena *arena, int doorbell, uint32_t watches);

/* Returns false if the time comes first, as it does for a member that is stopped. */
bool inquiry_await(const struct arena *arena, uint64_t deadline_ns);

/* Gives zeros for what has not been written. */
void inquiry_read(const struct arena *arena, enum inquiry_part part, uint32_t index, void *item,
		  size_t size);

void inquiry_write(const struct arena *arena, enum inquiry_part part, uint32_t index,
		   const void *item, size_t size);
