#include "diag/threads.h"

#include "util/os.h"
#include "util/procfs.h"

#include <linux/futex.h>
#include <sys/socket.h>

/* A thread that takes longer for each poll is at work between them. A short sleep takes less. */
#define MOST_POLL_NS (100 * NS_PER_US)

#define MOST_POLL_FDS 64
#define NO_CALL UINT64_MAX

/* AArch64 has only the newer calls. */
#ifndef SYS_poll
#define SYS_poll (-2)
#define SYS_epoll_wait (-3)
#endif

static uint64_t cpu_time_of(pid_t tid)
{
	enum { THREAD_SCHEDULER_CLOCK = 6 };
	struct timespec time = { 0 };

	sys_call(SYS_clock_gettime, (int)(~(unsigned)tid << 3 | THREAD_SCHEDULER_CLOCK), &time);
	return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

/* Gives its fourth argument. A thread on a CPU is in no call. */
static uint64_t read_call(struct thread *thread)
{
	char path[48], text[160];
	uint64_t fourth = 0;

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread->tid);
	thread->call[0] = NO_CALL;
	if (os_read_text(AT_FDCWD, path, text, sizeof(text)) <= 0 || text[0] == 'r')
		return 0;

	char *next = text;

	for (size_t i = 0; i <= ARRAY_SIZE(thread->call); i++)
		*(i < ARRAY_SIZE(thread->call) ? &thread->call[i] : &fourth) =
			strtoull(next, &next, 0);
	return fourth;
}

/* The thread may have left the call, and its memory may be gone. */
static size_t read_poll_fds(const struct thread *thread, struct pollfd fds[MOST_POLL_FDS])
{
	size_t bytes = min_u64(thread->call[2], MOST_POLL_FDS) * sizeof(*fds);
	struct iovec to = { fds, bytes }, from = { to_pointer(thread->call[1]), bytes };

	return sys_call(SYS_process_vm_readv, getpid(), &to, 1, &from, 1, 0) == (long)bytes
		       ? bytes / sizeof(*fds)
		       : 0;
}

static bool is_in_poll(const struct thread *thread)
{
	return thread->call[0] == (uint64_t)SYS_poll || thread->call[0] == SYS_ppoll;
}

static bool is_in_epoll(const struct thread *thread)
{
	return thread->call[0] == (uint64_t)SYS_epoll_wait || thread->call[0] == SYS_epoll_pwait;
}

static bool epoll_has(uint64_t epoll_fd, int fd)
{
	struct procfs_file file;
	char path[48];
	bool has = false;
	uint64_t each;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", (int)epoll_fd);
	if (procfs_open(&file, AT_FDCWD, path))
		return false;
	for (const char *rest; !has && (rest = procfs_find(&file, "tfd:"));)
		has = procfs_number(&rest, 10, &each) && each == (uint64_t)fd;
	procfs_close(&file);
	return has;
}

bool thread_awaits(const struct thread *thread, int fd)
{
	struct pollfd fds[MOST_POLL_FDS] = { 0 };

	if (thread->doing != DOING_SELECT)
		return thread->doing == DOING_AWAIT_FD && thread->fd == fd;
	if (is_in_epoll(thread))
		return epoll_has(thread->call[1], fd);
	for (size_t i = read_poll_fds(thread, fds); i--;)
		if (fds[i].fd == fd)
			return true;
	return false;
}

/* Another process can wake a shared futex, but for the one that pthread_join() waits on. */
static bool awaits_own_thread(const struct thread *thread, uint64_t timeout)
{
	uint64_t operation = thread->call[2] & (uint32_t)FUTEX_CMD_MASK;

	return thread->call[0] == SYS_futex && !timeout &&
	       (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET) &&
	       (thread->call[2] & FUTEX_PRIVATE_FLAG || waiter_runs((pid_t)thread->call[3]));
}

static enum doing judge_call(struct thread *thread, const struct thread *old)
{
	uint64_t fourth = read_call(thread), polls = thread->polls[false] - old->polls[false];
	struct pollfd fds[MOST_POLL_FDS] = { 0 };
	bool has_no_timeout =
		thread->call[0] == SYS_ppoll ? !thread->call[3] : (int)thread->call[3] < 0;

	if (is_in_poll(thread) && has_no_timeout && read_poll_fds(thread, fds) == 1) {
		thread->fd = fds->fd;
		return DOING_AWAIT_FD;
	}
	if (is_in_poll(thread) || is_in_epoll(thread))
		return DOING_SELECT;
	if (awaits_own_thread(thread, fourth))
		return thread->cpu_ns == old->cpu_ns ? DOING_NOTHING : DOING_ANYTHING;

	bool only_pauses = thread->call[0] == NO_CALL || thread->call[0] == SYS_sched_yield ||
			   thread->call[0] == SYS_nanosleep ||
			   thread->call[0] == SYS_clock_nanosleep;

	/* Our own polls sleep briefly now and then, so a call counts only if it is slow. */
	return polls && (only_pauses || polls > 10000) &&
			       thread->cpu_ns - old->cpu_ns < polls * MOST_POLL_NS
		       ? DOING_POLLS
		       : DOING_ANYTHING;
}

static void look_at(struct thread *thread, const struct threads *before, uint64_t now_ns)
{
	static const enum doing by_reason[] = { [WAITS_FOR_CQ_EVENT] = DOING_AWAIT_FD,
						[WAITS_FOR_ASYNC_EVENT] = DOING_NOTHING,
						[WAITS_FOR_CM_EVENT] = DOING_AWAIT_CM,
						[WAITS_FOR_ACKS] = DOING_AWAIT_ACKS };
	const struct waiter *waiter = thread->waiter;
	enum waiter_reason reason = waiter ? waiter->reason : WAITS_NOT;
	struct thread old = { 0 };

	for (uint32_t i = 0; i < before->count; i++)
		if (before->each[i].tid == thread->tid)
			old = before->each[i];
	thread->cpu_ns = cpu_time_of(thread->tid);
	if (waiter) {
		thread->polls[false] = waiter->polls[false];
		thread->polls[true] = waiter->polls[true];
		thread->sleeps = waiter->sleeps;
		thread->fd = reason ? waiter->fd : 0;
	}
	thread->doing = reason ? by_reason[reason] : judge_call(thread, &old);

	bool has_gone_on = !old.tid || thread->doing != old.doing || thread->fd != old.fd ||
			   thread->polls[true] != old.polls[true] ||
			   (reason && thread->sleeps != old.sleeps);

	thread->since_ns = has_gone_on ? now_ns : old.since_ns;
}

static bool has(const struct threads *threads, pid_t tid)
{
	for (uint32_t i = 0; i < threads->count; i++)
		if (threads->each[i].tid == tid)
			return true;
	return false;
}

/* A /proc of another PID namespace has other numbers. */
static bool add_the_rest(struct threads *threads)
{
	SCOPED(os_close) int fd = os_open(AT_FDCWD, "/proc/self/task", O_RDONLY | O_DIRECTORY);
	struct procfs_list list;
	bool has_own = false;

	if (fd < 0)
		return false;
	procfs_list_start(&list, fd);
	for (int tid, own = gettid(); (tid = procfs_list_next(&list)) >= 0;) {
		if (threads->count == MAX_SEEN_THREADS)
			return false;
		if (tid == own)
			has_own = true;
		else if (!has(threads, tid))
			threads->each[threads->count++] = (struct thread){ tid };
	}
	return has_own;
}

void threads_look(struct threads *threads, const struct threads *before, uint64_t now_ns)
{
	threads->count = 0;
	for (const struct waiter *waiter = waiters; waiter < waiters + MAX_WAITERS; waiter++)
		if (waiter_runs(waiter->tid))
			threads->each[threads->count++] = (struct thread){ waiter->tid, waiter };
	threads->has_all = add_the_rest(threads);
	for (uint32_t i = 0; i < threads->count; i++)
		look_at(&threads->each[i], before, now_ns);
}

bool threads_have_listener(void)
{
	SCOPED(os_close) int fds = os_open(AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY);
	struct procfs_list list;
	int listens = 0;

	procfs_list_start(&list, fds);
	for (int fd; !listens && (fd = procfs_list_next(&list)) >= 0;)
		getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(int) });
	return listens;
}
