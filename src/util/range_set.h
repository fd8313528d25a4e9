/* A set of addresses, kept as a sorted array of runs. It allocates nothing. Callers serialise. */
#pragma once

#include "util/util.h"

#define RANGE_SET_RUNS 16384

struct range {
	uint64_t start, end;
};

/* All zeros is an empty set. */
struct range_set {
	uint32_t count;
	struct range runs[RANGE_SET_RUNS];
};

/* Where there is no room for another run, these return false and change nothing. */
bool range_set_add(struct range_set *set, struct range range);
bool range_set_remove(struct range_set *set, struct range range);

/* Gives the first part of `within` that is in the set, which is empty if there is none. */
struct range range_set_first(const struct range_set *set, struct range within);

static inline bool range_is_empty(struct range range)
{
	return range.start >= range.end;
}

static inline uint64_t range_length(struct range range)
{
	return range.end - range.start;
}

static inline struct range range_common(struct range a, struct range b)
{
	return (struct range){ max_u64(a.start, b.start), min_u64(a.end, b.end) };
}

static inline bool ranges_meet(struct range a, struct range b)
{
	return !range_is_empty(range_common(a, b));
}

/* The least range that has both. */
static inline struct range range_hull(struct range a, struct range b)
{
	if (range_is_empty(a) || range_is_empty(b))
		return range_is_empty(a) ? b : a;
	return (struct range){ min_u64(a.start, b.start), max_u64(a.end, b.end) };
}

/* The body may change the set. */
#define range_set_for_each(part, set, within)                                         \
	for (struct range part = range_set_first(set, within); !range_is_empty(part); \
	     (part) = range_set_first(set, (struct range){ (part).end, (within).end }))
