#include "unit.h"

#include "util/guard.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic uint64_t word;
static struct guard guard = { &word, 1, NULL };
static bool restartable;

TEST(copies_every_length_and_nothing_more)
{
	uint8_t from[2200], to[2200];

	word = 1;
	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t)(i % 255 + 1);
	for (size_t length = 0; length < 2100; length++) {
		memset(to, 0, sizeof(to));
		assert_true(guard_copy(&guard, to + 3, from + 1, length));
		assert_memory_equal(to + 3, from + 1, length);
		assert_true(!to[2] && !to[3 + length]);
	}
}

TEST(does_nothing_once_the_word_has_changed)
{
	uint64_t value = 7, expected = 6;

	word = 1;
	assert_int_equal(guard_cas64(&guard, &value, &expected, 8), GUARD_MISMATCH);
	assert_int_equal(guard_cas64(&guard, &value, &expected, 8), GUARD_DONE);
	word = 2;
	expected = 8;
	assert_int_equal(guard_cas64(&guard, &value, &expected, 9), GUARD_CANCELLED);
	assert_false(guard_store8(&guard, &value, 1) || guard_store32(&guard, &value, 1) ||
		     guard_store64(&guard, &value, 1) || guard_copy(&guard, &value, "1234567", 8));
	assert_int_equal(value, 8);
}

static uint8_t *trap;
static uint64_t word_after_trap;

static void on_trap(int number)
{
	(void)number;
	word = word_after_trap;
	mprotect(trap, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
}

/* A fault in mid-copy stands for a stop at exactly that instruction. */
TEST(checks_again_after_an_interruption)
{
	static const size_t halves[] = { 4, 200, 2000 };
	size_t page = (size_t)getpagesize();
	uint8_t *pages =
		mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint8_t from[4000];

	if (!restartable)
		skip();
	trap = pages + page;
	memset(from, 0xaa, sizeof(from));
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_trap }, NULL);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(halves); i++) {
		size_t half = halves[i / 2];
		bool cancels = i % 2;

		memset(pages, 0, 2 * page);
		mprotect(trap, page, PROT_NONE);
		word = 1;
		word_after_trap = 1U + cancels;
		assert_int_equal(guard_copy(&guard, trap - half, from, 2 * half), !cancels);
		assert_int_equal(trap[0] | trap[half - 1], cancels ? 0 : 0xaa);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_every_length_and_nothing_more),
		cmocka_unit_test(does_nothing_once_the_word_has_changed),
		cmocka_unit_test(checks_again_after_an_interruption),
	};

	restartable = guard_init(&guard);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
