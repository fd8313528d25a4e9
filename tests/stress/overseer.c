/*
 * softhca run --devices 2 -- stress SEED SECONDS [KILLS]
 *
 * Runs for so many seconds, and on until it has killed so many workers in mid-operation. The seed
 * fixes each process's choices, but not how they interleave.
 */
#include "stress.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WARM_UP_ROUNDS 30
#define COMPLETIONS_BESIDE_STOPPED 50

struct board *board;

static uint64_t kills, stops, holds;

double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void fail(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fprintf(stderr, " (process %d)\n", getpid());
	fflush(stdout);
	abort();
}

static pid_t fork_child(void)
{
	fflush(stdout);

	pid_t pid = fork();

	require(pid >= 0, "fork: %m");
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static void hire(unsigned number)
{
	struct seat *seat = &board->seats[number];
	uint64_t seed = random_word();

	seat->established = 0;
	seat->is_in_verb = false;

	pid_t pid = fork_child();

	if (!pid) {
		worker_run(number, seed);
		exit(EXIT_SUCCESS);
	}
	seat->pid = pid;
}

static pid_t start_threads(void)
{
	uint64_t seed = random_word();
	pid_t pid = fork_child();

	if (!pid) {
		threads_run(seed);
		exit(EXIT_SUCCESS);
	}
	return pid;
}

static void end_threads(pid_t pid)
{
	int status = -1;

	board->threads_must_end = true;
	alarm(PATIENCE_S);
	require(waitpid(pid, &status, 0) == pid && !status,
		"the threads have ended with status %#x", status);
	alarm(0);
}

/* Sleeps a moment, and fails if a worker has ended or the time is up. */
static void watch(double due_s, const char *what, unsigned number)
{
	int status;
	pid_t ended = waitpid(-1, &status, WNOHANG);

	require(ended <= 0, "process %d has ended with status %#x", ended, status);
	require(now_s() < due_s, "worker %u, process %d, %s", number, board->seats[number].pid,
		what);
	usleep(random_below(200));
}

#define AWAIT(holds, what, number)                           \
	for (double due_s = now_s() + PATIENCE_S; !(holds);) \
	watch(due_s, what, number)

static void give_order(enum order order)
{
	board->order = order;
	board->order_serial++;
}

static void await_obedience(unsigned number)
{
	AWAIT(board->seats[number].obeyed == board->order_serial, "cannot end its connections",
	      number);
}

/* Returns whether it died in a verb, with a connection. */
static bool kill_worker(unsigned number)
{
	struct seat *seat = &board->seats[number];
	int status;

	seat->life++;
	seat->port = 0;
	kill(seat->pid, SIGKILL);
	require(waitpid(seat->pid, &status, 0) == seat->pid && status == SIGKILL,
		"process %d has ended with status %#x", seat->pid, status);
	seat->port = 0;
	return seat->is_in_verb && seat->established;
}

static void signal_stop(unsigned number)
{
	pid_t pid = board->seats[number].pid;
	int status;

	kill(pid, SIGSTOP);
	require(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status),
		"process %d has ended with status %#x", pid, status);
	stops++;
}

/* While one is stopped, each other must end its connections to it, and go on with the rest. */
static void hold(unsigned stopped)
{
	board->shunned = stopped;
	give_order(ORDER_SHUN);
	for (unsigned number = 0; number < WORKERS; number++) {
		const struct seat *seat = &board->seats[number];
		uint64_t enough = seat->completions + COMPLETIONS_BESIDE_STOPPED;

		if (number == stopped)
			continue;
		await_obedience(number);
		AWAIT(seat->completions >= enough, "is held up by a stopped peer", number);
	}
	give_order(ORDER_WORK);
	holds++;
}

static void play_round(void)
{
	unsigned number = random_below(WORKERS);
	const struct seat *seat = &board->seats[number];
	uint64_t turns = seat->turns;
	bool is_stop = number == ELDER || one_in(3);

	/* Now and then it is caught as it starts. */
	if (!one_in(16))
		AWAIT(seat->turns != turns && seat->established && seat->is_in_verb, "hangs",
		      number);
	if (is_stop) {
		signal_stop(number);
		if (one_in(8))
			hold(number);
		else
			usleep(random_below(5000));
	}
	if (is_stop && (number == ELDER || one_in(2))) {
		kill(seat->pid, SIGCONT);
		return;
	}
	kills += kill_worker(number);
	hire(number);
}

static void leave_elder_alone(void)
{
	for (unsigned number = ELDER + 1; number < WORKERS; number++)
		kill_worker(number);
	give_order(ORDER_REST);
	await_obedience(ELDER);
}

static void hire_the_rest(void)
{
	give_order(ORDER_WORK);
	for (unsigned number = ELDER + 1; number < WORKERS; number++)
		hire(number);
}

static void dismiss_all(void)
{
	int status;

	give_order(ORDER_LEAVE);
	alarm(PATIENCE_S);
	while (wait(&status) > 0)
		require(!status, "a worker has left with status %#x", status);
}

static void report(double seconds)
{
	uint64_t connections = 0, completions = 0, bytes = 0;

	for (unsigned number = 0; number < WORKERS; number++) {
		connections += board->seats[number].connections;
		completions += board->seats[number].completions;
		bytes += board->seats[number].bytes;
	}
	printf("%.0f s: %" PRIu64 " kills in a verb, %" PRIu64 " stops, %" PRIu64
	       " teardowns beside a stopped peer, %" PRIu64 " connections, %" PRIu64
	       " completions, %" PRIu64 " MiB\n",
	       seconds, kills, stops, holds, connections / 2, completions, bytes >> 20);
	printf("among threads: %" PRIu64 " regions, %" PRIu64 " seen moved, %" PRIu64
	       " forks, %" PRIu64 " blocking calls\n",
	       board->regions, board->moves, board->forks, board->calls);
}

static uint64_t number_from(const char *text)
{
	require(*text && !text[strspn(text, "0123456789")], "'%s' is not a number", text);
	return strtoull(text, NULL, 10);
}

int main(int argc, char **argv)
{
	if (argc < 3 || argc > 4) {
		fputs("usage: softhca run --devices 2 -- stress SEED SECONDS [KILLS]\n", stderr);
		return 2;
	}

	double start_s = now_s(), end_s = start_s + (double)number_from(argv[2]);
	uint64_t least_kills = argc > 3 ? number_from(argv[3]) : 0;

	random_seed(number_from(argv[1]));
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	require(board != MAP_FAILED, "mmap: %m");
	hire(ELDER);
	hire_the_rest();
	for (int round = 0; round < WARM_UP_ROUNDS; round++)
		play_round();
	/* The library keeps the descriptors by which a process first reaches itself. */
	AWAIT(board->seats[ELDER].has_sent_to_itself, "cannot send to itself", ELDER);
	leave_elder_alone();
	census_take_first();
	hire_the_rest();

	pid_t threads = start_threads();

	while (now_s() < end_s || kills < least_kills)
		play_round();
	end_threads(threads);
	leave_elder_alone();
	census_require_level();
	dismiss_all();
	report(now_s() - start_s);
	return 0;
}
