#include "unit.h"

#include "util/interval_tree.h"
#include "util/range_set.h"

#include <stdlib.h>

#define SPACE 200
#define STEPS 20000

static struct range random_range(unsigned *seed)
{
	uint64_t start = (unsigned)rand_r(seed) % SPACE;

	return (struct range){ start, min_u64(start + 1 + (unsigned)rand_r(seed) % 20, SPACE) };
}

/* The first run in `within` of the addresses whose count is not 0, or with `of_zeros` is. */
static struct range first_run(const int *counts, struct range within, bool of_zeros)
{
	while (within.start < within.end && !counts[within.start] != of_zeros)
		within.start++;
	for (uint64_t at = within.start; at < within.end; at++)
		if (!counts[at] != of_zeros)
			within.end = at;
	return within;
}

static void expect_range(struct range found, struct range wanted)
{
	assert_int_equal(range_is_empty(found), range_is_empty(wanted));
	assert_true(range_is_empty(wanted) ||
		    (found.start == wanted.start && found.end == wanted.end));
}

TEST(a_range_set_agrees_with_a_bitmap)
{
	static struct range_set set;
	int model[SPACE] = { 0 };
	unsigned seed = 1;

	for (int step = 0; step < STEPS; step++) {
		struct range range = random_range(&seed), within = random_range(&seed);
		bool adds = rand_r(&seed) % 2;

		assert_true(adds ? range_set_add(&set, range) : range_set_remove(&set, range));
		for (uint64_t at = range.start; at < range.end; at++)
			model[at] = adds;
		expect_range(range_set_first(&set, within), first_run(model, within, false));
	}
}

TEST(a_full_range_set_stays_as_it_is)
{
	static struct range_set set;

	for (uint64_t i = 0; i < RANGE_SET_RUNS; i++)
		assert_true(range_set_add(&set, (struct range){ 8 * i, 8 * i + 3 }));
	assert_false(range_set_add(&set, (struct range){ 5, 6 }));
	assert_false(range_set_remove(&set, (struct range){ 1, 2 }));
	expect_range(range_set_first(&set, (struct range){ 0, 8 }), (struct range){ 0, 3 });
	assert_true(range_set_add(&set, (struct range){ 3, 8 }));
	assert_int_equal(set.count, RANGE_SET_RUNS - 1);
}

TEST(an_interval_tree_agrees_with_a_list)
{
	struct interval_tree tree = { 0 };
	struct interval intervals[40] = { 0 };
	int counts[SPACE] = { 0 };
	unsigned seed = 2;

	for (int step = 0; step < STEPS; step++) {
		struct interval *interval =
			&intervals[(unsigned)rand_r(&seed) % ARRAY_SIZE(intervals)];
		struct range range = random_range(&seed), within = random_range(&seed),
			     gap = within;
		bool adds = !interval->end;
		size_t overlaps = 0;

		if (adds)
			*interval = (struct interval){ range.start, range.end };
		(adds ? interval_insert : interval_remove)(&tree, interval);
		for (uint64_t at = interval->start; at < interval->end; at++)
			counts[at] += adds ? 1 : -1;
		interval->end *= adds;

		for (size_t i = 0; i < ARRAY_SIZE(intervals); i++)
			overlaps += ranges_meet(
				(struct range){ intervals[i].start, intervals[i].end }, within);
		for (const struct interval *each = NULL;
		     (each = interval_next(&tree, each, within.start, within.end)); overlaps--)
			assert_true(ranges_meet((struct range){ each->start, each->end }, within));
		assert_int_equal(overlaps, 0);
		interval_find_gap(&tree, &gap.start, &gap.end);
		expect_range(gap, first_run(counts, within, true));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_range_set_agrees_with_a_bitmap),
		cmocka_unit_test(a_full_range_set_stays_as_it_is),
		cmocka_unit_test(an_interval_tree_agrees_with_a_list),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
