/*
 * The memory that posted requests use. Ranges that overlap become one, and only a receive buffer
 * that nothing else uses is poisoned. Callers serialise.
 */
#pragma once

#include "util/range_set.h"

struct buffer_range;

/* The memory is mapped, and not empty. Returns NULL without memory. */
struct buffer_range *range_take(uint64_t address, uint32_t length, bool is_written);

/* For one that has just been taken: poisons up to that many of its first bytes. */
void range_poison(struct buffer_range *range, uint32_t most_bytes);

bool range_has_poison(const struct buffer_range *range);

/* Puts back what the poison replaced, but for the first `filled` bytes. */
void range_cure(struct buffer_range *range, uint32_t filled);

/* Leaves any poison as it is, and so needs no access to the memory. */
void range_put(struct buffer_range *range);

/* Whether a request has been posted that changes a part of it. */
bool range_is_written(const struct buffer_range *range);

/* It may be true for memory whose requests have ended. */
bool ranges_overlap(uint64_t address, uint64_t length);

/* In the child of a fork. */
void ranges_forget(void);
