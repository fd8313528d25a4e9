#include "util/range_set.h"

/* The index of the first run that ends after `address`. */
static uint32_t find(const struct range_set *set, uint64_t address)
{
	uint32_t low = 0, high = set->count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (set->runs[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

/* Puts `count` runs in the place of those from `first` up to `last`. */
static bool replace(struct range_set *set, uint32_t first, uint32_t last, const struct range *runs,
		    uint32_t count)
{
	uint32_t rest = set->count - last, to = first + count;

	if (to + rest > RANGE_SET_RUNS)
		return false;
	for (uint32_t step = 0; to != last && step < rest; step++) {
		uint32_t i = to < last ? step : rest - 1 - step;

		set->runs[to + i] = set->runs[last + i];
	}
	for (uint32_t i = 0; i < count; i++)
		set->runs[first + i] = runs[i];
	set->count = to + rest;
	return true;
}

bool range_set_add(struct range_set *set, struct range range)
{
	uint32_t first = find(set, range.start - !!range.start), last = first;

	for (; last < set->count && set->runs[last].start <= range.end; last++)
		range = range_hull(range, set->runs[last]);
	return replace(set, first, last, &range, 1);
}

bool range_set_remove(struct range_set *set, struct range range)
{
	uint32_t first = find(set, range.start), last = first, count = 0;
	struct range left[2];

	while (last < set->count && set->runs[last].start < range.end)
		last++;
	if (first < last && set->runs[first].start < range.start)
		left[count++] = (struct range){ set->runs[first].start, range.start };
	if (first < last && set->runs[last - 1].end > range.end)
		left[count++] = (struct range){ range.end, set->runs[last - 1].end };
	return replace(set, first, last, left, count);
}

struct range range_set_first(const struct range_set *set, struct range within)
{
	uint32_t first = find(set, within.start);

	return first < set->count ? range_common(set->runs[first], within) : (struct range){ 0 };
}
