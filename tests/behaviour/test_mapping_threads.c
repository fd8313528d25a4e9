/* Pages move among the program's other threads, which notice nothing. */
#include "memory.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>

#define BUSY_PAGES 512
#define MOVES 10

static void needs_stops(void)
{
#if !defined(__x86_64__)
	skip_because("pages move among threads only on x86-64");
#endif
}

static struct link lone_link(void)
{
	needs_stops();
	return link_create((struct shape){ 0 });
}

static void move_often(const struct link *link, void *memory, size_t bytes)
{
	for (int i = 0; i < MOVES; i++)
		move_in_and_out(link, memory, bytes);
}

PAIR_TEST(mapping_loses_no_write_of_another_thread)
{
	needs_stops();

	struct link link = roomy_link(side);
	uint8_t *memory = new_pages(BUSY_PAGES * PAGE);
	struct counters counters = { memory, BUSY_PAGES };
	pthread_t thread = start_thread(counters_keep_adding, &counters);

	move_often(&link, memory + 100, BUSY_PAGES * PAGE - 200);
	exercise(side, &link, register_all(&link, malloc(50000), 50000), 1);
	counters.stop = true;
	pthread_join(thread, NULL);
	counters_check(&counters);
}

static void *count_once(void *counters)
{
	counters_add(counters);
	return NULL;
}

static void *keep_starting_threads(void *argument)
{
	struct counters *counters = argument;

	while (!counters->stop)
		pthread_join(start_thread(count_once, counters), NULL);
	return NULL;
}

SOLO_TEST(mapping_loses_no_write_of_threads_that_come_and_go)
{
	struct link link = lone_link();
	uint8_t *memory = new_pages(BUSY_PAGES * PAGE);
	struct counters counters = { memory, BUSY_PAGES };
	pthread_t thread = start_thread(keep_starting_threads, &counters);

	move_often(&link, memory, BUSY_PAGES * PAGE);
	counters.stop = true;
	pthread_join(thread, NULL);
	counters_check(&counters);
}

static void *register_and_unmap(void *link)
{
	for (uint32_t round = 0; round < 40; round++) {
		uint8_t *memory = new_pages(4 * PAGE);

		fill(memory, 4 * PAGE, round);

		struct ibv_mr *mr = register_all(link, memory + round, 3 * PAGE);

		if (round % 2)
			deregister(mr);
		check_filled(memory, 4 * PAGE, round);
		assert_int_equal(munmap(memory, 4 * PAGE), 0);
		if (round % 2 == 0)
			deregister(mr);
	}
	return NULL;
}

SOLO_TEST(threads_register_and_unmap_beside_each_other)
{
	struct link link = link_create((struct shape){ 0 });
	pthread_t threads[4];

	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = start_thread(register_and_unmap, &link);
	for (size_t i = 0; i < COUNT(threads); i++)
		pthread_join(threads[i], NULL);
}

/* ---- Calls that block ---- */

#define LONG_BYTES (2 * MIB)

enum transfer { BY_WRITE, BY_WRITEV, BY_SEND, BY_SENDMSG, BY_RECV, BY_RECVMSG, TRANSFERS };

struct blocked {
	enum transfer transfer;
	int fds[2];
	uint8_t *bytes;
};

static void *transfer_at_once(void *argument)
{
	const struct blocked *blocked = argument;
	uint8_t *bytes = blocked->bytes;
	struct iovec parts[] = { { bytes, 1000 },
				 { bytes + 1000, MIB },
				 { bytes + 1000 + MIB, MIB - 1000 } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };
	int fd = blocked->fds[1];
	enum transfer way = blocked->transfer;

	assert_int_equal(way == BY_WRITE     ? write(fd, bytes, LONG_BYTES)
			 : way == BY_WRITEV  ? writev(fd, parts, COUNT(parts))
			 : way == BY_SEND    ? send(fd, bytes, LONG_BYTES, 0)
			 : way == BY_SENDMSG ? sendmsg(fd, &message, 0)
			 : way == BY_RECV    ? recv(fd, bytes, LONG_BYTES, MSG_WAITALL)
					     : recvmsg(fd, &message, MSG_WAITALL),
			 LONG_BYTES);
	assert_ptr_equal(parts[1].iov_base, bytes + 1000);
	return NULL;
}

/* The call's own buffer is what moves, several times while the call is under way. */
SOLO_TEST(mapping_cuts_no_long_write_or_receive_short)
{
	enum { STEP_BYTES = LONG_BYTES / 4 };
	struct link link = lone_link();

	for (enum transfer way = 0; way < TRANSFERS; way++) {
		struct blocked blocked = { way, .bytes = new_pages(LONG_BYTES) };
		uint8_t *ours = new_pages(LONG_BYTES);
		bool receives = way >= BY_RECV;

		assert_int_equal(way < BY_SEND ? pipe(blocked.fds)
					       : socketpair(AF_UNIX, SOCK_STREAM, 0, blocked.fds),
				 0);
		fill(receives ? ours : blocked.bytes, LONG_BYTES, way);

		pthread_t thread = start_thread(transfer_at_once, &blocked);

		for (size_t done = 0; done < LONG_BYTES;) {
			size_t step = STEP_BYTES - done % STEP_BYTES;

			done += (size_t)(receives ? write(blocked.fds[0], ours + done, step)
						  : read(blocked.fds[0], ours + done, step));
			if (done % STEP_BYTES == 0)
				move_in_and_out(&link, blocked.bytes, LONG_BYTES);
		}
		pthread_join(thread, NULL);
		check_filled(receives ? blocked.bytes : ours, LONG_BYTES, way);
	}
}

#define WAIT_MS 300

enum wait { IN_EPOLL, IN_SIGTIMEDWAIT, IN_RECV, IN_POLL, IN_NANOSLEEP, WAITS };

static _Atomic int waits_ended;

static void *wait_in_vain(void *argument)
{
	enum wait way = (enum wait)(uintptr_t)argument;
	struct timespec duration = { 0, WAIT_MS * 1000000L };
	struct timeval socket_timeout = { 0, WAIT_MS * 1000L };
	struct epoll_event event;
	uint64_t start_ms = now_ms();
	sigset_t none;
	int fds[2];

	sigemptyset(&none);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	setsockopt(fds[0], SOL_SOCKET, SO_RCVTIMEO, &socket_timeout, sizeof(socket_timeout));

	long result = way == IN_EPOLL	       ? epoll_wait(epoll_create1(0), &event, 1, WAIT_MS)
		      : way == IN_SIGTIMEDWAIT ? sigtimedwait(&none, NULL, &duration)
		      : way == IN_RECV	       ? recv(fds[0], &event, 1, 0)
		      : way == IN_POLL	       ? poll(NULL, 0, WAIT_MS)
					       : nanosleep(&duration, NULL);

	assert_int_equal(result < 0 ? errno : 0,
			 way == IN_SIGTIMEDWAIT || way == IN_RECV ? EAGAIN : 0);
	/* A socket counts in ticks of the clock. */
	assert_true(now_ms() - start_ms >= WAIT_MS - 10);
	waits_ended++;
	return NULL;
}

/* Pages go on moving until the last has ended, so a timeout that began anew would never come. */
SOLO_TEST(mapping_ends_no_wait_early_and_puts_none_off)
{
	struct link link = lone_link();
	void *memory = new_pages(PAGE);

	for (uintptr_t way = 0; way < WAITS; way++)
		start_thread(wait_in_vain, (void *)way);
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; waits_ended < WAITS;) {
		assert_true(now_ms() < deadline_ms);
		move_in_and_out(&link, memory, PAGE);
	}
}

static void *pass_on(void *semaphores)
{
	for (int i = 0; i < 2; i++) {
		assert_int_equal(sem_wait(semaphores), 0);
		sem_post((sem_t *)semaphores + 1);
	}
	return NULL;
}

/* The kernel finds a waiter on a futex that is not private by what is mapped at its address. */
SOLO_TEST(mapping_keeps_futex_waits)
{
	struct link link = lone_link();
	sem_t *semaphores = new_pages(PAGE);

	sem_init(&semaphores[0], true, 0);
	sem_init(&semaphores[1], true, 0);
	start_thread(pass_on, semaphores);
	usleep(20000);

	struct ibv_mr *mr = register_all(&link, semaphores, PAGE);

	expect_moved(semaphores);
	sem_post(&semaphores[0]);
	assert_int_equal(sem_wait(&semaphores[1]), 0);
	usleep(20000);
	deregister(mr);
	expect_private(semaphores);
	sem_post(&semaphores[0]);
	assert_int_equal(sem_wait(&semaphores[1]), 0);
}

static _Atomic uint32_t signals_taken;

static void take_signal(int number)
{
	(void)number;
	signals_taken++;
}

static void *write_for_ever(void *argument)
{
	int fds[2];

	assert_int_equal(pipe(fds), 0);
	return (void *)write(fds[1], argument, LONG_BYTES);
}

SOLO_TEST(mapping_leaves_a_restarted_call_open_to_signals_and_cancellation)
{
	struct link link = lone_link();
	void *memory = new_pages(LONG_BYTES), *result;
	pthread_t signalled = start_thread(write_for_ever, memory);
	pthread_t cancelled = start_thread(write_for_ever, memory);

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = take_signal }, NULL);
	usleep(20000);
	move_in_and_out(&link, memory, PAGE);
	while (pthread_tryjoin_np(signalled, &result)) {
		pthread_kill(signalled, SIGUSR1);
		usleep(1000);
	}
	assert_in_range((uintptr_t)result, 1, LONG_BYTES - 1);
	pthread_cancel(cancelled);
	pthread_join(cancelled, &result);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

/* A sends real-time signals, which are queued, and so can be counted. */
PAIR_TEST(mapping_loses_no_signal_and_adds_none)
{
	struct link link = lone_link();
	struct sigaction action = { .sa_handler = take_signal, .sa_flags = SA_RESTART };
	struct counters counters = { new_pages(PAGE), 1 };
	uint64_t sent = 0;

	sigaction(SIGRTMIN, &action, NULL);
	if (!side->is_a) {
		sigaction(SIGCHLD, &action, NULL);
		start_thread(counters_keep_adding, &counters);
	}
	meet(side);
	for (; side->is_a && !other_side_waits(side); usleep(50))
		sent += !sigqueue(side->b, SIGRTMIN, (union sigval){ 0 });
	if (!side->is_a)
		move_often(&link, new_pages(BUSY_PAGES * PAGE), BUSY_PAGES * PAGE);
	sent = exchange_number(side, sent);
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; signals_taken < sent; usleep(100))
		assert_true(now_ms() < deadline_ms);
	assert_int_equal(signals_taken, sent);
	assert_true(side->is_a || wait(NULL) < 0);
}

static void *move_and_exit(void *link)
{
	move_often(link, new_pages(PAGE), PAGE);
	_exit(0);
}

SOLO_TEST(mapping_goes_on_after_the_first_thread_has_ended)
{
	static struct link link;

	link = lone_link();
	start_idle_thread();
	start_thread(move_and_exit, &link);
	syscall(SYS_exit, 1);
}

/* ---- Hosts that forbid a stop ---- */

static void check_without_stops(struct side *side, const struct link *link, struct ibv_mr *early)
{
	uint8_t *memory = new_pages(BUSY_PAGES * PAGE), *moved = early->addr;
	struct counters counters = { memory, BUSY_PAGES };
	pthread_t thread = start_thread(counters_keep_adding, &counters);
	struct ibv_mr *mr = register_all(link, memory + 64, PAGE - 64);

	exercise(side, link, mr, 1);
	assert_true(side->is_a || !is_shared(memory));
	deregister(mr);
	counters.stop = true;
	pthread_join(thread, NULL);
	counters_check(&counters);

	/* Pages that cannot come back still act as private ones. */
	exercise(side, link, early, 3);
	deregister(early);
	assert_int_equal(madvise(moved, PAGE, MADV_DONTNEED), 0);
	check_all(moved, PAGE, 0);
	fill(moved, 4 * PAGE, 5);
	moved = mremap(moved, 4 * PAGE, MIB, MREMAP_MAYMOVE);
	assert_ptr_not_equal(moved, MAP_FAILED);
	check_filled(moved, 4 * PAGE, 5);
}

PAIR_TEST(mapping_gives_way_to_copying_under_seccomp)
{
	struct link link = roomy_link(side);
	struct ibv_mr *early = register_all(&link, new_pages(4 * PAGE), 4 * PAGE);

	start_idle_thread();
	if (!side->is_a)
		filter_call(SYS_ptrace, SECCOMP_RET_KILL_PROCESS);
	check_without_stops(side, &link, early);
}

static void *tell_id_and_sleep(void *side)
{
	char link[32] = "";

	assert_true(readlink("/proc/thread-self", link, sizeof(link) - 1) > 0);
	exchange_number(side, strtoull(strrchr(link, '/') + 1, NULL, 10));
	meet(side);
	waits_ended++;
	pause();
	return NULL;
}

PAIR_TEST(mapping_gives_way_to_copying_under_a_debugger)
{
	struct link link = roomy_link(side);
	struct ibv_mr *early = register_all(&link, new_pages(4 * PAGE), 4 * PAGE);
	pid_t traced = 0;

	if (side->is_a) {
		traced = (pid_t)exchange_number(side, 0);
		if (ptrace(PTRACE_SEIZE, traced, 0L, 0L))
			skip_because("this host forbids ptrace");
		meet(side);
	} else {
		for (start_thread(tell_id_and_sleep, side); !waits_ended;)
			usleep(100);
	}
	check_without_stops(side, &link, early);
	meet(side);
	if (traced) {
		assert_int_equal(ptrace(PTRACE_INTERRUPT, traced, 0L, 0L), 0);
		assert_int_equal(waitpid(traced, NULL, __WALL), traced);
		assert_int_equal(ptrace(PTRACE_DETACH, traced, 0L, 0L), 0);
	}
}
