#include "mem/restart.h"

#include "mem/restart_frame.h"
#include "util/os.h"

#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/user.h>

/* `self` tells it from whatever else a thread that is not glibc's has at that offset. */
static THREAD_LOCAL struct wait_note {
	const struct wait_note *self;
	uint64_t began_ns;
} wait_note;

void restart_note_wait(uint64_t began_ns)
{
	wait_note = (struct wait_note){ &wait_note, began_ns };
}

#if defined(__x86_64__)

#define ERESTARTNOHAND 514
#define RED_ZONE_BYTES 128
#define MEMORY_DEVICES_MAJOR 1 /* /dev/zero and /dev/urandom */
#define EPOLL_PWAIT2 441       /* which older headers lack */
#define ARGUMENTS 4	       /* that may change */

extern const char restart_return[];

/* On the thread's own stack, so that it ends with the call, however that ends. */
struct frame {
	uint64_t rip, rsp, done, arguments[ARGUMENTS];
	uint64_t deadline_ns;
	struct timespec left;
	struct msghdr message;
	struct iovec parts[];
};

_Static_assert(offsetof(struct frame, rip) == FRAME_RIP &&
		       offsetof(struct frame, rsp) == FRAME_RSP &&
		       offsetof(struct frame, done) == FRAME_DONE &&
		       offsetof(struct frame, arguments) == FRAME_ARGUMENTS,
	       "the assembly knows the frame");

/* What a call's second and third arguments are, and what its result counts. */
enum layout { NO_COUNT, BYTES, PARTS, MESSAGE, MESSAGES, FILE_BYTES, RANDOM_BYTES };
enum timeout { NO_TIMEOUT, MILLISECONDS, TIMESPEC, TO_SEND, TO_RECEIVE };

static const struct call {
	uint16_t number;
	uint8_t layout, timeout;
	uint8_t timeout_at, flags_at; /* which argument; 0 for none */
} calls[] = {
	{ SYS_write, BYTES, TO_SEND },
	{ SYS_writev, PARTS, TO_SEND },
	{ SYS_sendto, BYTES, TO_SEND, .flags_at = 3 },
	{ SYS_sendmsg, MESSAGE, TO_SEND, .flags_at = 2 },
	{ SYS_sendmmsg, MESSAGES, TO_SEND, .flags_at = 3 },
	{ SYS_sendfile, FILE_BYTES, TO_SEND },
	{ SYS_connect, NO_COUNT, TO_SEND },
	{ SYS_read, BYTES, TO_RECEIVE },
	{ SYS_readv, PARTS, TO_RECEIVE },
	{ SYS_recvfrom, BYTES, TO_RECEIVE, .flags_at = 3 },
	{ SYS_recvmsg, MESSAGE, TO_RECEIVE, .flags_at = 2 },
	{ SYS_recvmmsg, MESSAGES, TO_RECEIVE, .flags_at = 3 },
	{ SYS_accept, NO_COUNT, TO_RECEIVE },
	{ SYS_accept4, NO_COUNT, TO_RECEIVE },
	{ SYS_getrandom, RANDOM_BYTES },
	{ SYS_epoll_wait, NO_COUNT, MILLISECONDS, 3 },
	{ SYS_epoll_pwait, NO_COUNT, MILLISECONDS, 3 },
	{ EPOLL_PWAIT2, NO_COUNT, TIMESPEC, 3 },
	{ SYS_rt_sigtimedwait, NO_COUNT, TIMESPEC, 2 },
	{ SYS_semtimedop, NO_COUNT, TIMESPEC, 3 },
	{ SYS_semop },
	{ SYS_splice },
	{ SYS_io_getevents },
	{ SYS_io_uring_enter },
};

struct stopped {
	pid_t tid;
	struct user_regs_struct registers;
	const struct call *call;
	uint64_t arguments[ARGUMENTS];
};

static bool is_restarted(const struct stopped *thread)
{
	return thread->registers.rip == (uintptr_t)restart_return;
}

/* Returns the thread's frame, or NULL if its stack has no room for one. */
static struct frame *frame_of(struct stopped *thread, size_t parts)
{
	struct user_regs_struct *registers = &thread->registers;

	if (is_restarted(thread))
		return to_pointer(registers->rsp);

	uint64_t at = align_down(registers->rsp - RED_ZONE_BYTES - sizeof(struct frame) -
					 parts * sizeof(struct iovec),
				 16);
	struct frame *frame = to_pointer(at);

	/* A store by the kernel makes a stack grow, and fails on a guard page. */
	for (uint64_t page = align_down(registers->rsp, os_page_size()); page > at;) {
		page -= os_page_size();
		if (sys_call(SYS_getcpu, max_u64(page, at)))
			return NULL;
	}
	frame->rip = registers->rip;
	frame->rsp = registers->rsp;
	frame->done = frame->deadline_ns = 0;
	for (unsigned i = 0; i < ARGUMENTS; i++)
		frame->arguments[i] = thread->arguments[i];
	registers->rsp = at;
	registers->rip = registers->rcx = (uintptr_t)restart_return;
	return frame;
}

/* ---- Calls that gave a short count ---- */

static bool socket_option(int fd, int name, void *value, socklen_t size)
{
	return !sys_call(SYS_getsockopt, fd, SOL_SOCKET, name, value, &size);
}

/* Whether the call, left alone, would have gone on to the end. */
static bool waits_for_all(const struct stopped *thread)
{
	const struct call *call = thread->call;
	int fd = (int)thread->arguments[0], type = 0;
	int flags = call->flags_at ? (int)thread->arguments[call->flags_at] : 0;
	struct stat file = { 0 };

	if (call->layout == RANDOM_BYTES)
		return true;
	if (call->layout == NO_COUNT || sys_call(SYS_fstat, fd, &file))
		return false;
	if (S_ISCHR(file.st_mode) && major(file.st_rdev) == MEMORY_DEVICES_MAJOR)
		return true;
	if (flags & (MSG_DONTWAIT | MSG_PEEK) || sys_call(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK)
		return false;
	if (call->timeout == TO_SEND)
		return S_ISFIFO(file.st_mode) || S_ISSOCK(file.st_mode) || S_ISCHR(file.st_mode);
	if (call->layout == MESSAGES)
		return !(flags & MSG_WAITFORONE) && !thread->registers.r8;
	return flags & MSG_WAITALL && socket_option(fd, SO_TYPE, &type, sizeof(type)) &&
	       type == SOCK_STREAM;
}

static struct frame *skip_parts(struct stopped *thread, uint64_t done)
{
	bool is_message = thread->call->layout == MESSAGE;
	const struct msghdr *message = to_pointer(thread->arguments[1]);
	const struct iovec *parts = is_message ? message->msg_iov : (const void *)message;
	size_t count = is_message ? message->msg_iovlen : (uint32_t)thread->arguments[2];

	for (; count && done >= parts->iov_len; count--)
		done -= parts++->iov_len;

	struct frame *frame = count ? frame_of(thread, count) : NULL;

	if (!frame)
		return NULL;
	for (size_t i = 0; i < count; i++, done = 0)
		frame->parts[i] =
			(struct iovec){ (char *)parts[i].iov_base + done, parts[i].iov_len - done };
	/* An address and ancillary data go with the first bytes. */
	frame->message = (struct msghdr){ .msg_iov = frame->parts, .msg_iovlen = count };
	thread->arguments[1] = is_message ? (uintptr_t)&frame->message : (uintptr_t)frame->parts;
	if (!is_message)
		thread->arguments[2] = count;
	return frame;
}

static struct frame *skip_units(struct stopped *thread, uint64_t done)
{
	enum layout layout = thread->call->layout;
	uint64_t *count = &thread->arguments[layout == FILE_BYTES     ? 3
					     : layout == RANDOM_BYTES ? 1
								      : 2];
	uint64_t wanted = layout == MESSAGES ? min_u64((uint32_t)*count, UIO_MAXIOV) : *count;
	struct frame *frame = done < wanted ? frame_of(thread, 0) : NULL;

	if (!frame)
		return NULL;
	*count = wanted - done;
	if (layout != FILE_BYTES)
		count[-1] += done * (layout == MESSAGES ? sizeof(struct mmsghdr) : 1);
	return frame;
}

static bool do_the_rest(struct stopped *thread, uint64_t done)
{
	enum layout layout = thread->call->layout;

	if (!waits_for_all(thread))
		return false;

	struct frame *frame = layout == PARTS || layout == MESSAGE ? skip_parts(thread, done)
								   : skip_units(thread, done);

	if (frame)
		frame->done += done;
	return frame;
}

/* ---- Calls that have a timeout ---- */

static uint64_t duration_ns(int64_t seconds, int64_t nanoseconds)
{
	return seconds > UINT32_MAX ? 0 : (uint64_t)seconds * NS_PER_S + (uint64_t)nanoseconds;
}

/* Returns 0 if it waits for ever. */
static uint64_t timeout_ns(const struct stopped *thread)
{
	enum timeout kind = thread->call->timeout;
	uint64_t argument = thread->arguments[thread->call->timeout_at];
	const struct timespec *given = to_pointer(argument);
	struct timeval set = { 0 };

	if (kind == MILLISECONDS)
		return (int)argument > 0 ? (uint32_t)argument * NS_PER_MS : 0;
	if (kind == TIMESPEC)
		return given ? duration_ns(given->tv_sec, given->tv_nsec) : 0;
	if (kind != NO_TIMEOUT)
		socket_option((int)thread->arguments[0],
			      kind == TO_SEND ? SO_SNDTIMEO : SO_RCVTIMEO, &set, sizeof(set));
	return duration_ns(set.tv_sec, set.tv_usec * (int64_t)NS_PER_US);
}

static uint64_t began_ns(const struct stopped *thread, uint64_t now_ns)
{
	const struct wait_note *note =
		to_pointer(thread->registers.fs_base + (uintptr_t)&wait_note -
			   (uintptr_t)__builtin_thread_pointer());
	const struct wait_note *self = NULL;

	sys_call(SYS_ptrace, PTRACE_PEEKDATA, thread->tid, note, &self);
	return self && self == note && note->began_ns && thread->call->timeout == MILLISECONDS
		       ? note->began_ns
		       : now_ns;
}

/* Returns false if the call's time is up, and it has no argument by which to tell it so. */
static bool keep_deadline(struct stopped *thread)
{
	uint64_t whole_ns = timeout_ns(thread), now_ns = os_now_by_kernel_ns();
	struct frame *frame = whole_ns ? frame_of(thread, 0) : NULL;

	if (!frame)
		return true;
	if (!frame->deadline_ns)
		frame->deadline_ns = began_ns(thread, now_ns) + whole_ns;

	uint64_t left_ns = frame->deadline_ns - min_u64(frame->deadline_ns, now_ns);
	uint64_t *argument = &thread->arguments[thread->call->timeout_at];

	frame->left = (struct timespec){ (time_t)(left_ns / NS_PER_S), (long)(left_ns % NS_PER_S) };
	if (thread->call->timeout == MILLISECONDS)
		*argument = (left_ns + NS_PER_MS - 1) / NS_PER_MS;
	else if (thread->call->timeout == TIMESPEC)
		*argument = (uintptr_t)&frame->left;
	return left_ns || thread->call->timeout_at;
}

static void restart(struct stopped *thread)
{
	struct user_regs_struct *registers = &thread->registers;
	long result = (long)registers->rax;

	if (result == -EINTR) {
		long timed_out = thread->call->number == SYS_connect ? -EINPROGRESS : -EAGAIN;

		result = keep_deadline(thread) ? -ERESTARTNOHAND : timed_out;
	} else if (result > 0 && do_the_rest(thread, (uint64_t)result)) {
		result = -ERESTARTNOHAND;
	} else {
		return;
	}
	registers->rax = (uint64_t)result;
	registers->rdi = thread->arguments[0];
	registers->rsi = thread->arguments[1];
	registers->rdx = thread->arguments[2];
	registers->r10 = thread->arguments[3];
	sys_call(SYS_ptrace, PTRACE_SETREGS, thread->tid, 0, registers);
}

uint64_t restart_call_of(pid_t tid)
{
	static struct stopped thread;
	const struct user_regs_struct *registers = &thread.registers;

	if (sys_call(SYS_ptrace, PTRACE_GETREGS, tid, 0, registers))
		return 0;
	thread.tid = tid;
	thread.arguments[0] = registers->rdi;
	thread.arguments[1] = registers->rsi;
	thread.arguments[2] = registers->rdx;
	thread.arguments[3] = registers->r10;
	/*
	 * The syscall instruction leaves its end in rcx. A call that is about to restart is before
	 * it.
	 */
	for (size_t i = 0; registers->rcx == registers->rip && i < ARRAY_SIZE(calls); i++) {
		thread.call = &calls[i];
		if (calls[i].number == registers->orig_rax)
			restart(&thread);
	}
	return registers->fs_base;
}

#else

uint64_t restart_call_of(UNUSED pid_t tid)
{
	return 0;
}

#endif
