#include "harness.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

#define MAX_TESTS 512
#define TEST_SECONDS 120
#define EXIT_SKIPPED 77

struct test {
	void (*body)(struct side *side);
	bool is_pair;
};

static struct test tests[MAX_TESTS];
static struct CMUnitTest units[MAX_TESTS];
static size_t test_count;

static bool map_own_user(uid_t uid)
{
	char map[64];
	int length = snprintf(map, sizeof(map), "%u %u 1", uid, uid);
	int fd = open("/proc/self/uid_map", O_WRONLY);

	return write(fd, map, (size_t)length) == length && !close(fd);
}

static pid_t start_b(void)
{
	uid_t uid = getuid();

	if (!getenv("SOFTHCA_TEST_PID_NAMESPACE"))
		return fork();

	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0);

	if (pid < 0 || (!pid && !map_own_user(uid)))
		skip_because("this host forbids user namespaces");
	return pid;
}

static bool was_skipped(int status)
{
	return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED;
}

static void expect_success(pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	if (was_skipped(status))
		_exit(EXIT_SKIPPED);
	assert_int_equal(status, 0);
}

static void run_sides(const struct test *test)
{
	struct side side = { .is_a = true };
	int sockets[2];

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	alarm(TEST_SECONDS);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	if (test->is_pair) {
		side.b = start_b();
		side.is_a = side.b;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	}
	side.socket = sockets[side.is_a];
	close(sockets[!side.is_a]);
	test->body(&side);
	if (test->is_pair && (!side.is_a || side.b))
		meet(&side);
	if (side.b)
		expect_success(side.b);
}

static void run_in_processes(void **state)
{
	int status;

	fflush(NULL);

	pid_t a = fork();

	if (!a) {
		run_sides(*state);
		_exit(0);
	}
	assert_int_equal(waitpid(a, &status, 0), a);
	if (was_skipped(status))
		skip();
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		fail_msg("it had not ended after %d seconds", TEST_SECONDS);
	assert_int_equal(status, 0);
}

void harness_add(const char *name, void (*body)(struct side *side), bool is_pair)
{
	if (test_count == MAX_TESTS)
		abort();
	tests[test_count] = (struct test){ body, is_pair };
	units[test_count] =
		(struct CMUnitTest){ name, run_in_processes, .initial_state = &tests[test_count] };
	test_count++;
}

/* The arguments are patterns: of the tests to run, and of those to leave out. */
int main(int argc, char **argv)
{
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	if (argc > 2)
		cmocka_set_skip_filter(argv[2]);
	return _cmocka_run_group_tests("behaviour", units, test_count, NULL, NULL) != 0;
}

void skip_because(const char *reason)
{
	fprintf(stderr, "skipped: %s\n", reason);
	_exit(EXIT_SKIPPED);
}

void in_child(void (*body)(void *argument), void *argument)
{
	pid_t child = fork();

	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(argument);
		_exit(0);
	}
	expect_success(child);
}

void exchange(struct side *side, const void *mine, void *theirs, size_t size)
{
	if (send(side->socket, mine, size, MSG_NOSIGNAL) == (ssize_t)size &&
	    recv(side->socket, theirs, size, MSG_WAITALL) == (ssize_t)size)
		return;
	if (side->b)
		expect_success(side->b);
	fail_msg("%s", "the other side has ended");
}

uint64_t exchange_number(struct side *side, uint64_t mine)
{
	uint64_t theirs = 0;

	exchange(side, &mine, &theirs, sizeof(mine));
	return theirs;
}

void meet(struct side *side)
{
	exchange_number(side, 0);
}

bool other_side_waits(const struct side *side)
{
	return becomes_readable(side->socket, 0);
}

void stop_b(struct side *side)
{
	int status;

	assert_int_equal(kill(side->b, SIGSTOP), 0);
	assert_int_equal(waitpid(side->b, &status, WUNTRACED), side->b);
	assert_true(WIFSTOPPED(status));
}

void continue_b(struct side *side)
{
	assert_int_equal(kill(side->b, SIGCONT), 0);
}

void kill_b(struct side *side)
{
	int status;

	assert_int_equal(kill(side->b, SIGKILL), 0);
	assert_int_equal(waitpid(side->b, &status, 0), side->b);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
	side->b = 0;
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

bool becomes_readable(int fd, int timeout_ms)
{
	struct pollfd wanted = { .fd = fd, .events = POLLIN };

	return TEMP_FAILURE_RETRY(poll(&wanted, 1, timeout_ms)) == 1;
}

bool memory_is_copied(void)
{
	const char *mode = getenv("SOFTHCA_MEMORY");

	return mode && !strcmp(mode, "copy");
}

void *new_pages(size_t bytes)
{
	void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	return pages;
}

static uint8_t pattern(size_t at, uint32_t seed)
{
	return (uint8_t)((at + seed) * 0x9e3779b97f4a7c15ULL >> 56 ^ seed);
}

void fill(void *memory, size_t bytes, uint32_t seed)
{
	for (size_t at = 0; at < bytes; at++)
		((uint8_t *)memory)[at] = pattern(at, seed);
}

void check_filled(const void *memory, size_t bytes, uint32_t seed)
{
	for (size_t at = 0; at < bytes; at++)
		if (((const uint8_t *)memory)[at] != pattern(at, seed))
			fail_msg("byte %zu of %zu is wrong for seed %u", at, bytes, seed);
}

void check_all(const void *memory, size_t bytes, uint8_t value)
{
	for (size_t at = 0; at < bytes; at++)
		if (((const uint8_t *)memory)[at] != value)
			fail_msg("byte %zu of %zu is %#x, not %#x", at, bytes,
				 ((const uint8_t *)memory)[at], value);
}

uint32_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return (uint32_t)(*state >> 33);
}
