#include "diag/ranges.h"

#include "util/interval_tree.h"

#define POISON "POISONED"
#define POISON_BYTES (sizeof(POISON) - 1)
/* UCX posts lengths that run on into its next descriptor, where no message reaches. */
#define SPARED_BYTES 256ULL

#define RECENT_BITS 13
#define SAVED_WITHIN 64

struct buffer_range {
	struct interval interval;
	uint32_t references;
	uint32_t poisoned; /* how many bytes */
	bool is_written, is_recent;
	struct buffer_range *whole; /* that has taken its place in the tree, or NULL */
	uint8_t *saved;
	uint8_t saved_within[SAVED_WITHIN];
};

static struct interval_tree tree;

/*
 * By their start. Programs post the same buffers again and again, so these stay in the tree without
 * a reference.
 */
static struct buffer_range *recent[1U << RECENT_BITS];

static struct buffer_range **recent_place(uint64_t start)
{
	return &recent[start * 0x9e3779b97f4a7c15ULL >> (64 - RECENT_BITS)];
}

static struct buffer_range *find(uint64_t start, uint64_t end)
{
	struct interval *found = interval_next(&tree, NULL, start, end);

	return found ? container_of(found, struct buffer_range, interval) : NULL;
}

bool ranges_overlap(uint64_t address, uint64_t length)
{
	return length && find(address, address + length);
}

void range_poison(struct buffer_range *range, uint32_t most_bytes)
{
	uint8_t *memory = to_pointer(range->interval.start);
	size_t length = range->interval.end - range->interval.start;

	length = min_u64(length > 2 * SPARED_BYTES ? length - SPARED_BYTES : length, most_bytes);
	if (range->references != 1 ||
	    !(range->saved = length > SAVED_WITHIN ? malloc(length) : range->saved_within))
		return;
	range->poisoned = (uint32_t)length;
	copy_small(range->saved, memory, length);
	for (size_t at = 0; at + POISON_BYTES <= length; at += POISON_BYTES)
		memcpy(memory + at, POISON, POISON_BYTES);
	for (size_t at = align_down(length, POISON_BYTES); at < length; at++)
		memory[at] = (uint8_t)POISON[at % POISON_BYTES];
}

bool range_has_poison(const struct buffer_range *range)
{
	return range->poisoned;
}

static void drop_saved(struct buffer_range *range)
{
	if (range->poisoned > SAVED_WITHIN)
		free(range->saved);
	range->poisoned = 0;
}

/* A word that is no longer poison has been written by the program, or by a peer. */
void range_cure(struct buffer_range *range, uint32_t filled)
{
	uint8_t *memory = to_pointer(range->interval.start);

	for (size_t at = filled, part; at < range->poisoned; at += part) {
		part = min_u64(POISON_BYTES - at % POISON_BYTES, range->poisoned - at);
		if (!(part == POISON_BYTES ? memcmp(memory + at, POISON, POISON_BYTES)
					   : memcmp(memory + at, &POISON[at % POISON_BYTES], part)))
			copy_small(memory + at, range->saved + at, part);
	}
	drop_saved(range);
}

static void unlist(struct buffer_range *range)
{
	interval_remove(&tree, &range->interval);
	if (range->is_recent)
		*recent_place(range->interval.start) = NULL;
	range->is_recent = false;
}

static void destroy(struct buffer_range *range)
{
	unlist(range);
	free(range);
}

static void absorb(struct buffer_range *range, struct buffer_range *other)
{
	range_cure(other, 0);
	unlist(other);
	other->whole = range;
	range->interval.start = min_u64(range->interval.start, other->interval.start);
	range->interval.end = max_u64(range->interval.end, other->interval.end);
	range->references++;
	range->is_written |= other->is_written;
}

static void make_recent(struct buffer_range *range)
{
	struct buffer_range **place = recent_place(range->interval.start);

	if (*place && !(*place)->references)
		destroy(*place);
	if (*place)
		(*place)->is_recent = false;
	*place = range;
	range->is_recent = true;
}

static struct buffer_range *share(struct buffer_range *range, bool is_written)
{
	if (range->poisoned)
		range_cure(range, 0);
	range->is_written = is_written || (range->references && range->is_written);
	range->references++;
	return range;
}

static NOINLINE struct buffer_range *take_new(uint64_t start, uint64_t end, bool is_written)
{
	struct buffer_range *range = find(start, end);

	if (range && range->references && range->interval.start <= start &&
	    range->interval.end >= end)
		return share(range, is_written);
	if (!(range = malloc(sizeof(*range))))
		return NULL;
	*range = (struct buffer_range){ { start, end }, 1, .is_written = is_written };
	for (struct buffer_range *other;
	     (other = find(range->interval.start, range->interval.end));)
		if (other->references)
			absorb(range, other);
		else
			destroy(other);
	interval_insert(&tree, &range->interval);
	make_recent(range);
	return range;
}

struct buffer_range *range_take(uint64_t address, uint32_t length, bool is_written)
{
	struct buffer_range *range = *recent_place(address);

	return likely(range && range->interval.start == address &&
		      range->interval.end == address + length)
		       ? share(range, is_written)
		       : take_new(address, address + length, is_written);
}

void range_put(struct buffer_range *range)
{
	while (range && !--range->references) {
		struct buffer_range *whole = range->whole;

		drop_saved(range);
		if (whole)
			free(range);
		else if (!range->is_recent)
			destroy(range);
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
	if (tree.root)
		memset(recent, 0, sizeof(recent));
	tree.root = NULL;
}
