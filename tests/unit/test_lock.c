#include "unit.h"

#include "util/fence.h"
#include "util/lock.h"

#include <sched.h>

enum { THREADS = 4, BURSTS = 200, BURST = 1000 };

static struct lock lock;
static volatile uint64_t counter;

/* Bursts are long enough to win the bias, so that it keeps changing hands. */
static void *count(void *unused)
{
	for (int i = 0; i < BURSTS * BURST; i++) {
		if (i % 3 || !lock_try(&lock, LOCK_CQ))
			lock_acquire(&lock, LOCK_CQ);
		counter = counter + 1;
		lock_release(&lock, LOCK_CQ);
		if (i % BURST == 0)
			sched_yield();
	}
	return unused;
}

TEST(excludes_while_the_bias_changes_hands)
{
	pthread_t threads[THREADS];

	lock_init(&lock);
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, count, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	assert_int_equal(counter, THREADS * BURSTS * BURST);
}

static void *try_once(void *target)
{
	if (!lock_try(target, LOCK_CQ))
		return NULL;
	lock_release(target, LOCK_CQ);
	return target;
}

static bool another_thread_gets(struct lock *target)
{
	pthread_t thread;
	void *result;

	assert_int_equal(pthread_create(&thread, NULL, try_once, target), 0);
	pthread_join(thread, &result);
	return result;
}

TEST(two_biased_locks_of_one_rank_can_be_held)
{
	struct lock locks[2];

	for (int i = 0; i < 2; i++) {
		lock_init(&locks[i]);
		for (int turn = 0; turn < BURST; turn++)
			try_once(&locks[i]);
		assert_int_equal(load_relaxed(&locks[i].bias) == lock_self, fence_asymmetric);
	}
	lock_acquire(&locks[0], LOCK_CQ);
	lock_acquire(&locks[1], LOCK_CQ);
	assert_false(another_thread_gets(&locks[0]) || another_thread_gets(&locks[1]));
	lock_release(&locks[0], LOCK_CQ);
	assert_true(another_thread_gets(&locks[0]) && !another_thread_gets(&locks[1]));
	lock_release(&locks[1], LOCK_CQ);
	assert_true(another_thread_gets(&locks[1]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(excludes_while_the_bias_changes_hands),
		cmocka_unit_test(two_biased_locks_of_one_rank_can_be_held),
	};

	fence_asymmetric = fence_register();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
