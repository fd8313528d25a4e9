#include "mem/stop.h"

#include "mem/grant.h"
#include "mem/restart.h"
#include "util/guard.h"
#include "util/mapping.h"
#include "util/os.h"
#include "util/procfs.h"
#include "util/stack_call.h"

#include <sched.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define STACK_BYTES (96 * KIB)
#define LOOK_EVERY_NS (10 * NS_PER_MS)
#define PATIENCE_NS (200 * NS_PER_MS)

/* The part of glibc's struct pthread that the kernel writes to, from the thread pointer. */
#if defined(__x86_64__)
#define CONTROL_BLOCK_START 0
#else
#define CONTROL_BLOCK_START (-2048)
#endif
#define CONTROL_BLOCK_BYTES 1024

enum thread_state { SEIZED, STOPPED, ENDED };

struct thread {
	pid_t tid, proc_tid; /* they differ where /proc belongs to another PID namespace */
	enum thread_state state;
	uint64_t control_block;
};

struct kernel_action {
	sighandler_t handler;
	uint64_t flags_restorer_and_mask[3];
};

static struct {
	long (*function)(void *);
	void *argument;
	int tasks; /* /proc/self/task */
	pid_t caller;
	bool proc_is_foreign;
	struct thread *threads;
	uint32_t count, capacity;
	int result;
} stop;

static _Atomic ptrdiff_t rseq_offset;

static _Alignas(16) char stack[STACK_BYTES];

/* The directory has a link for each thread, beside its own two. */
static uint32_t thread_count(void)
{
	struct stat tasks = { .st_nlink = 2 };

	sys_call(SYS_fstat, stop.tasks, &tasks);
	return (uint32_t)tasks.st_nlink - 2;
}

static uint64_t signal_bit(int number)
{
	return 1ULL << (number - 1);
}

/*
 * Returns the old mask. The kernel drops an ignored signal at once only if it is not blocked.
 * Otherwise it wakes another thread for it, whose epoll_wait then gives EINTR.
 */
static uint64_t block_signals_that_act(void)
{
	uint64_t ignored = 0, old = 0;
	uint64_t by_default = signal_bit(SIGCHLD) | signal_bit(SIGURG) | signal_bit(SIGWINCH);

	for (int number = 1; number < __SIGRTMIN; number++) {
		struct kernel_action action = { SIG_ERR };

		sys_call(SYS_rt_sigaction, number, NULL, &action, sizeof(old));
		if (action.handler == SIG_IGN ||
		    (action.handler == SIG_DFL && by_default & signal_bit(number)))
			ignored |= signal_bit(number);
	}
	sys_call(SYS_rt_sigprocmask, SIG_BLOCK, &(uint64_t){ ~ignored }, &old, sizeof(old));
	return old;
}

static void set_signal_mask(uint64_t mask)
{
	sys_call(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

/* ---- The helper ---- */

/* What follows the label in the thread's status, or NULL if the thread has gone. */
static const char *read_status(pid_t proc_tid, const char *label)
{
	static struct procfs_file status;
	char path[] = "0123456789/status", *start = path + 10;

	for (; proc_tid; proc_tid /= 10)
		*--start = (char)('0' + proc_tid % 10);
	if (procfs_open(&status, stop.tasks, start))
		return NULL;

	const char *value = procfs_find(&status, label);

	procfs_close(&status);
	return value;
}

static char state_of(const struct thread *thread)
{
	const char *state = read_status(thread->proc_tid, "State:\t");

	return (char)(state && *state != 'X' ? *state : 'Z');
}

static pid_t tid_of(pid_t proc_tid)
{
	uint64_t innermost = 0;

	if (!stop.proc_is_foreign)
		return proc_tid;
	for (const char *ids = read_status(proc_tid, "NSpid:");
	     procfs_number(&ids, 10, &innermost);)
		continue;
	return (pid_t)innermost;
}

static bool is_among_first(uint32_t count, pid_t tid)
{
	for (uint32_t i = 0; i < count; i++)
		if (stop.threads[i].tid == tid)
			return true;
	return false;
}

/* Attaches to the threads that are new. They go on running. */
static int seize_all(void)
{
	uint32_t known = stop.count;
	struct procfs_list list;

	procfs_list_start(&list, stop.tasks);
	for (pid_t proc_tid; (proc_tid = procfs_list_next(&list)) > 0;) {
		struct thread thread = { tid_of(proc_tid), proc_tid, SEIZED };

		if (!thread.tid || thread.tid == stop.caller || is_among_first(known, thread.tid))
			continue;
		if (stop.count == stop.capacity)
			return -EAGAIN;
		if (sys_call(SYS_ptrace, PTRACE_SEIZE, thread.tid, 0, 0)) {
			if (state_of(&thread) != 'Z')
				return -EPERM;
			/*
			 * A first thread that has ended stays in the list. Any other is leaving it.
			 */
			if (stop.count)
				continue;
			thread.state = ENDED;
		}
		stop.threads[stop.count++] = thread;
	}
	return 0;
}

/* One that can run will stop, however late. One that waits for a disk or a vfork may not. */
static int await_stop(struct thread *thread, uint64_t deadline_ns)
{
	uint64_t child_signal = signal_bit(SIGCHLD);
	static siginfo_t info;

	/* With WNOWAIT, a thread keeps the signal that it was about to take. */
	while (!sys_call(SYS_waitid, P_PID, thread->tid, &info,
			 WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL, NULL) &&
	       !info.si_pid) {
		struct timespec interval = { 0, LOOK_EVERY_NS };

		if (sys_call(SYS_rt_sigtimedwait, &child_signal, NULL, &interval,
			     sizeof(child_signal)) > 0)
			continue;

		char state = state_of(thread);

		if (state == 'Z') {
			thread->state = ENDED;
			return 0;
		}
		if (state != 'R' && state != 't' && os_now_by_kernel_ns() > deadline_ns)
			return -EAGAIN;
	}
	thread->state = info.si_pid == thread->tid && info.si_code == CLD_TRAPPED ? STOPPED : ENDED;
	if (thread->state == STOPPED)
		thread->control_block = restart_call_of(thread->tid);
	return 0;
}

static bool are_all_stopped(void)
{
	uint32_t held = 1;

	for (struct thread *thread = stop.threads; thread < stop.threads + stop.count; thread++)
		held += thread->state == STOPPED ||
			(thread->state == ENDED && read_status(thread->proc_tid, "State:"));
	return held == thread_count();
}

/* Threads are born meanwhile, so it goes on until their number stands still. */
static int stop_all(uint64_t deadline_ns)
{
	int ret = 0;

	do {
		uint32_t first = stop.count;

		if ((ret = seize_all()))
			return ret;
		for (uint32_t i = first; i < stop.count; i++)
			sys_call(SYS_ptrace, PTRACE_INTERRUPT, stop.threads[i].tid, 0, 0);
		for (uint32_t i = first; i < stop.count; i++)
			if (stop.threads[i].state == SEIZED &&
			    await_stop(&stop.threads[i], deadline_ns))
				ret = -EAGAIN;
		if (!ret && are_all_stopped())
			return 0;
	} while (!ret && os_now_by_kernel_ns() < deadline_ns);
	return -EAGAIN;
}

/*
 * Its exit lets all the threads go at once. A traced thread's ignored signals are not dropped, and
 * would interrupt one that had been let go before it.
 */
static long run_helper(UNUSED void *unused)
{
	static const struct kernel_action by_default = { SIG_DFL };
	static const struct rlimit none;

	set_signal_mask(UINT64_MAX);
	sys_call(SYS_rt_sigaction, SIGCHLD, &by_default, NULL, sizeof(uint64_t));
	sys_call(SYS_prlimit64, 0, RLIMIT_CORE, &none, NULL); /* should seccomp kill it */
	stop.result = stop_all(os_now_by_kernel_ns() + PATIENCE_NS);
	if (!stop.result)
		stop.function(stop.argument);
	return 0;
}

/* ---- The caller ---- */

/* With no exit signal the program gets no SIGCHLD, and its wait() sees no child. */
static bool run_in_clone(long (*function)(void *), void *argument, long more_flags)
{
	long pid = stack_call_in_clone(function, argument, stack + sizeof(stack),
				       CLONE_VM | CLONE_VFORK | more_flags);
	int status = 0;

	return pid > 0 && (sys_call(SYS_wait4, pid, &status, __WALL, NULL) < 0 || !status);
}

static long set_flag(void *flag)
{
	*(bool *)flag = true;
	return 0;
}

/* Emulators give such a child a copy of the memory, and abort at the helper's further flags. */
static bool clone_shares_memory(void)
{
	static bool was_tried, shares;

	if (!was_tried)
		was_tried = run_in_clone(set_flag, &shares, 0);
	return shares;
}

static bool proc_is_foreign(void)
{
	char link[16] = "";
	const char *text = link;
	uint64_t pid;

	sys_call(SYS_readlinkat, AT_FDCWD, "/proc/self", link, sizeof(link) - 1);
	return !procfs_number(&text, 10, &pid) || pid != (uint64_t)sys_call(SYS_getpid);
}

static int call_in_helper(void)
{
	enum { ROOM_FOR_NEW_THREADS = 128 };

	stop.capacity = 2 * thread_count() + ROOM_FOR_NEW_THREADS;
	stop.threads = mapping_create_scratch(stop.capacity * sizeof(*stop.threads));
	if (!stop.threads)
		return -EAGAIN;
	stop.caller = (pid_t)sys_call(SYS_gettid);
	stop.proc_is_foreign = proc_is_foreign();
	stop.result = -EPERM;

	uint64_t signals = block_signals_that_act();

	if (clone_shares_memory()) {
		grant_admit_helper(true);
		run_in_clone(run_helper, NULL, CLONE_FILES | CLONE_FS | CLONE_UNTRACED);
		grant_admit_helper(false);
	}
	set_signal_mask(signals);
	mapping_destroy_scratch(stop.threads, stop.capacity * sizeof(*stop.threads));
	stop.count = 0;
	return stop.result;
}

long stop_nobody_and_call(long (*function)(void *), void *argument, struct range moving)
{
	uint64_t here = (uintptr_t)__builtin_frame_address(0);
	uint64_t signals = block_signals_that_act();
	long result = ranges_meet(moving, (struct range){ here - STACK_BYTES, here + STACK_BYTES })
			      ? stack_call(function, argument, stack + sizeof(stack))
			      : function(argument);

	set_signal_mask(signals);
	return result;
}

int stop_and_call(long (*function)(void *), void *argument, struct range moving, bool exclusive)
{
	enum { CALLER_AND_PROGRESS_THREAD = 2 };
	int ret = 0;

	rseq_offset = guard_area_offset();
	stop.function = function;
	stop.argument = argument;
	stop.tasks = (int)sys_call(SYS_openat, AT_FDCWD, "/proc/self/task",
				   O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (stop.tasks < 0)
		return -EAGAIN;
	if (exclusive && thread_count() == CALLER_AND_PROGRESS_THREAD)
		stop_nobody_and_call(function, argument, moving);
	else
		ret = CAN_STOP_THREADS ? call_in_helper() : -EPERM;
	sys_call(SYS_close, stop.tasks);
	return ret;
}

static struct range control_block_at(uint64_t pointer)
{
	uint64_t block = pointer + (uint64_t)CONTROL_BLOCK_START;
	uint64_t rseq = pointer + (uint64_t)rseq_offset;

	return (struct range){ align_down(min_u64(block, rseq), os_page_size()),
			       align_up(max_u64(block + CONTROL_BLOCK_BYTES, rseq + 1),
					os_page_size()) };
}

struct range stop_own_control_block(void)
{
	return control_block_at((uintptr_t)__builtin_thread_pointer());
}

bool stop_meets_control_block(struct range range)
{
	for (uint32_t i = 0; i < stop.count; i++)
		if (ranges_meet(range, control_block_at(stop.threads[i].control_block)))
			return true;
	return ranges_meet(range, stop_own_control_block());
}
