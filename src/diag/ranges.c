#include "diag/ranges.h"

#include "util/util.h"

#include <search.h>

#define POISON "POISONED"
#define POISON_BYTES (sizeof(POISON) - 1)
#define MOST_POISONED_BYTES (64 * KIB)
/* UCX posts lengths that run on into its next descriptor, where no message reaches. */
#define SPARED_BYTES 256ULL

struct buffer_range {
	uint64_t start, end;
	uint32_t references;
	bool is_written;
	struct buffer_range *whole; /* that has taken its place in the tree, or NULL */
	uint8_t *saved;		    /* while it is poisoned */
};

static void *tree;

static int compare(const void *first, const void *second)
{
	const struct buffer_range *a = first, *b = second;

	return a->end <= b->start ? -1 : a->start >= b->end;
}

static struct buffer_range *find(uint64_t start, uint64_t end)
{
	struct buffer_range **found = tfind(&(struct buffer_range){ start, end }, &tree, compare);

	return found ? *found : NULL;
}

bool ranges_overlap(uint64_t address, uint64_t length)
{
	return length && find(address, address + length);
}

static size_t poisoned_bytes(const struct buffer_range *range)
{
	uint64_t length = range->end - range->start;

	return min_u64(length > 2 * SPARED_BYTES ? length - SPARED_BYTES : length,
		       MOST_POISONED_BYTES);
}

static void poison(struct buffer_range *range)
{
	uint8_t *memory = to_pointer(range->start);
	size_t length = poisoned_bytes(range);

	if (!(range->saved = malloc(length)))
		return;
	memcpy(range->saved, memory, length);
	for (size_t at = 0; at < length; at += POISON_BYTES)
		copy_small(memory + at, POISON, min_u64(POISON_BYTES, length - at));
}

/* A word that is no longer poison has been written by the program, or by a peer. */
void range_cure(struct buffer_range *range, uint32_t filled)
{
	uint8_t *memory = to_pointer(range->start);

	for (size_t at = filled, length = poisoned_bytes(range), part; range->saved && at < length;
	     at += part) {
		part = min_u64(POISON_BYTES - at % POISON_BYTES, length - at);
		if (!(part == POISON_BYTES ? memcmp(memory + at, POISON, POISON_BYTES)
					   : memcmp(memory + at, &POISON[at % POISON_BYTES], part)))
			copy_small(memory + at, range->saved + at, part);
	}
	free(range->saved);
	range->saved = NULL;
}

static void absorb(struct buffer_range *range, struct buffer_range *other)
{
	range_cure(other, 0);
	tdelete(other, &tree, compare);
	other->whole = range;
	*range = (struct buffer_range){ min_u64(range->start, other->start),
					max_u64(range->end, other->end), range->references + 1,
					range->is_written || other->is_written };
}

struct buffer_range *range_take(uint64_t address, uint32_t length, enum range_use use)
{
	struct buffer_range *range = find(address, address + length);

	if (range && range->start <= address && range->end >= address + length) {
		range_cure(range, 0);
		range->references++;
		range->is_written |= use != RANGE_READ;
		return range;
	}
	if (!(range = malloc(sizeof(*range))))
		return NULL;
	*range = (struct buffer_range){ address, address + length, 1, use != RANGE_READ };
	for (struct buffer_range *other; (other = find(range->start, range->end));)
		absorb(range, other);
	if (tsearch(range, &tree, compare) && use == RANGE_POISONED && range->references == 1)
		poison(range);
	return range;
}

void range_put(struct buffer_range *range)
{
	while (range && !--range->references) {
		struct buffer_range *whole = range->whole;

		if (!whole && find(range->start, range->end) == range)
			tdelete(range, &tree, compare);
		free(range->saved);
		free(range);
		range = whole;
	}
}

bool range_is_written(const struct buffer_range *range)
{
	while (range->whole)
		range = range->whole;
	return range->is_written;
}

void ranges_forget(void)
{
	tree = NULL;
}
