/* The child of any fork has its own copy of registered memory. */
#include "memory.h"

#include <sched.h>
#include <signal.h>
#include <ucontext.h>

PAIR_TEST(mapping_gives_a_forked_child_its_own_copy)
{
	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(8 * PAGE);
	struct ibv_mr *mr = register_all(&link, memory, 8 * PAGE);
	int status, go[2];

	fill(memory, 8 * PAGE, 1);
	assert_int_equal(pipe(go), 0);

	pid_t child = fork();

	if (!child) {
		assert_int_equal(read(go[0], &status, 1), 1);
		check_filled(memory, 8 * PAGE, 1);
		memset(memory, 0, 8 * PAGE);
		_exit(0);
	}
	exercise(side, &link, mr, 2);
	assert_int_equal(write(go[1], "", 1), 1);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	check_filled(memory, 8 * PAGE, 3);
	exercise(side, &link, mr, 4);
}

static void use_verbs_in_child(void *argument)
{
	struct link *inherited = argument, own = link_create((struct shape){ 0 });
	struct ibv_send_wr wr = request(inherited, IBV_WR_SEND, NULL, inherited->peer.memory), *bad;

	check_write_to_self(&own);
	assert_int_equal(ibv_post_send(inherited->qp, &wr, &bad), EIO);
	deregister(register_all(inherited, own.buffer, PAGE));
	link_destroy(inherited);
}

PAIR_TEST(mapping_survives_a_child_that_uses_verbs_and_destroys_its_handles)
{
	struct link link = roomy_link(side);
	struct ibv_mr *mr = register_all(&link, new_pages(PAGE), PAGE);

	exercise(side, &link, mr, 1);
	in_child(use_verbs_in_child, &link);
	exercise(side, &link, mr, 2);
}

enum fork_kind { BY_FORK, BY_BARE_FORK, BY_SYSCALL, BY_CLONE, FORK_KINDS };

#define BYTES (512 * KIB)
#define DATA_BYTES (64 * KIB)

/* A region, whose start is data and whose rest may be a stack. */
static uint8_t *region;

static int scribble(void *unused)
{
	(void)unused;
	check_filled(region, DATA_BYTES, 1);
	assert_false(is_shared(region));
	memset(region, 0, DATA_BYTES);
	_exit(0);
}

static void fork_in_every_way(void)
{
	for (enum fork_kind kind = 0; kind < FORK_KINDS; kind++) {
		int status;
		pid_t child = kind == BY_FORK	     ? fork()
			      : kind == BY_BARE_FORK ? _Fork()
			      : kind == BY_SYSCALL
				      ? (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)
				      : clone(scribble, region + BYTES / 2, SIGCHLD, NULL);

		if (!child)
			scribble(NULL);
		assert_int_equal(waitpid(child, &status, 0), child);
		assert_int_equal(status, 0);
		check_filled(region, DATA_BYTES, 1);
	}
}

static void *fork_in_thread(void *unused)
{
	fork_in_every_way();
	return unused;
}

static void register_region(void)
{
	struct link link = link_create((struct shape){ 0 });

	region = new_pages(BYTES);
	fill(region, DATA_BYTES, 1);
	register_all(&link, region, BYTES);
	expect_moved(region);
}

SOLO_TEST(mapping_gives_the_child_of_every_kind_of_fork_its_own_copy)
{
	register_region();
	fork_in_every_way();
}

SOLO_TEST(mapping_lets_a_fiber_fork_on_a_stack_in_a_region)
{
	ucontext_t caller, fiber;

	register_region();
	assert_int_equal(getcontext(&fiber), 0);
	fiber.uc_stack = (stack_t){ .ss_sp = region + BYTES / 2, .ss_size = BYTES / 2 };
	fiber.uc_link = &caller;
	makecontext(&fiber, fork_in_every_way, 0);
	assert_int_equal(swapcontext(&caller, &fiber), 0);
}

SOLO_TEST(mapping_lets_a_thread_fork_on_a_stack_in_a_region)
{
	pthread_attr_t attributes;
	pthread_t thread;

	register_region();
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, region + BYTES / 2, BYTES / 2);
	assert_int_equal(pthread_create(&thread, &attributes, fork_in_thread, NULL), 0);
	assert_int_equal(pthread_join(thread, NULL), 0);
}

static void expect_no_mapping(void *memory)
{
	assert_int_equal(msync(memory, PAGE, MS_ASYNC), -1);
}

SOLO_TEST(mapping_keeps_from_a_child_what_madvise_does)
{
	register_region();
	assert_int_equal(madvise(region + BYTES / 2, PAGE, MADV_DONTFORK), 0);
	in_child(expect_no_mapping, region + BYTES / 2);
}
