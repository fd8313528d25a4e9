#include "unit.h"

#include "util/table.h"

#include <errno.h>
#include <stdlib.h>

#define LIMIT 3000

static struct table table;

TEST(agrees_with_a_plain_array_under_random_use)
{
	static char objects[LIMIT];
	static void *model[LIMIT];
	unsigned seed = 1;
	size_t count = 0;

	for (unsigned step = 0; step < 200000; step++) {
		uint32_t id = (uint32_t)rand_r(&seed) % LIMIT;

		assert_ptr_equal(table_get(&table, id), model[id]);
		if (model[id] && (unsigned)rand_r(&seed) % 8 < step / 20000 % 8) {
			table_remove(&table, id);
			model[id] = NULL;
			count--;
			continue;
		}

		int added = table_add(&table, &objects[id], LIMIT);

		if (count == LIMIT) {
			assert_int_equal(added, -ENOMEM);
			continue;
		}
		assert_in_range(added, 0, LIMIT - 1);
		assert_null(model[added]);
		model[added] = &objects[id];
		count++;
	}
	table_for_each(char, object, &table)
		count--;
	assert_int_equal(count, 0);
	table_fini(&table);
}

TEST(keeps_a_freed_number_waiting)
{
	int first = table_add(&table, &table, LIMIT);

	table_remove(&table, (uint32_t)first);
	for (int i = 0; i < 200; i++) {
		int id = table_add(&table, &table, LIMIT);

		assert_int_not_equal(id, first);
		table_remove(&table, (uint32_t)id);
	}
	assert_null(table_get(&table, UINT32_MAX));
	table_fini(&table);
}

TEST(starts_afresh_when_cleared)
{
	char old, new;

	for (int i = 0; i < LIMIT; i++)
		assert_int_equal(table_add(&table, &old, LIMIT), i);
	for (uint32_t id = 0; id < LIMIT; id += 2)
		table_remove(&table, id);
	table_fini(&table);
	for (int i = 0; i < LIMIT; i++) {
		assert_null(table_get(&table, (uint32_t)i));
		assert_int_equal(table_add(&table, &new, LIMIT), i);
		assert_ptr_equal(table_get(&table, (uint32_t)i), &new);
	}
	assert_int_equal(table_add(&table, &new, LIMIT), -ENOMEM);
	table_fini(&table);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_a_plain_array_under_random_use),
		cmocka_unit_test(keeps_a_freed_number_waiting),
		cmocka_unit_test(starts_afresh_when_cleared),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
