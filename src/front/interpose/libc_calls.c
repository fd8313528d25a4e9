#include "front/interpose/libc_calls.h"

#include "front/export.h"
#include "front/interpose/call_sites.h"
#include "front/interpose/kernel_device.h"
#include "front/interpose/symbols.h"
#include "mem/changes.h"
#include "mem/pages.h"
#include "mem/restart.h"
#include "util/os.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/uio.h>

typedef long (*any_function)(long, long, long, long, long, long);

const struct kernel_device *kernel_device;

EARLY long libc_call_make(const struct libc_call *call)
{
	const long *given = call->arguments;

	if (call->function)
		return ((any_function)call->function)(given[0], given[1], given[2], given[3],
						      given[4], given[5]);
	return NEXT(__typeof__(&syscall), "syscall")(call->number, given[0], given[1], given[2],
						     given[3], given[4], given[5]);
}

static long set_user(const struct libc_call *call)
{
	session_keep_way_in();

	long result = libc_call_make(call);
	scoped_errno();

	changes_note_user();
	return result;
}

static long set_tracer(const struct libc_call *call)
{
	long result = libc_call_make(call);

	if (!(int)result)
		changes_note_tracer((unsigned long)call->arguments[1]);
	return result;
}

static long wait_for_events(const struct libc_call *call)
{
	restart_note_wait(os_now_ns());

	long result = libc_call_make(call);

	restart_note_wait(0);
	return result;
}

EARLY static long dispatch(const struct libc_call *call)
{
	long result;

	if (kernel_device && (call->number == SYS_mmap || call->number == SYS_munmap) &&
	    kernel_device->map(call->number, call->arguments, &result))
		return result;
	if (call->number == SYS_prctl && (int)call->arguments[0] == PR_SET_PTRACER)
		return set_tracer(call);
	switch (call->number) {
	case SYS_setuid:
	case SYS_setreuid:
	case SYS_setresuid:
		return set_user(call);
	case SYS_epoll_pwait:
#ifdef SYS_epoll_wait
	case SYS_epoll_wait:
#endif
		return (int)call->arguments[3] > 0 ? wait_for_events(call) : libc_call_make(call);
	case SYS_process_vm_readv:
	case SYS_process_vm_writev:
		return libc_call_on_process(call);
	case SYS_close:
	case SYS_close_range:
	case SYS_LIBC_CLOSEFROM:
	case SYS_dup3:
#ifdef SYS_dup2
	case SYS_dup2:
#endif
		return libc_call_to_close(call);
	case SYS_LIBC_FORK:
	case SYS_clone:
	case SYS_clone3:
#ifdef SYS_fork
	case SYS_fork:
#endif
		return libc_call_to_fork(call);
	default:
		return libc_call_on_memory(call);
	}
}

/* ---- Through syscall() ---- */

#define TAKE_ARGUMENTS(call, first, last_named)                          \
	do {                                                             \
		va_list list;                                            \
		va_start(list, last_named);                              \
		for (int place = first; place < CALL_ARGUMENTS; place++) \
			(call).arguments[place] = va_arg(list, long);    \
		va_end(list);                                            \
	} while (0)

EXPORT EARLY long syscall(long number, ...)
{
	struct libc_call call = { NULL, number };

	TAKE_ARGUMENTS(call, 0, number);
	return dispatch(&call);
}

/* ---- By name ---- */

/* Set while one of libc's own calls is on its way through one of these. */
static THREAD_LOCAL struct inner_call {
	long number;
	void *function;
} passing;

/* A sanitizer that comes next does not expect to see libc's own calls. */
EARLY static void *destination(long number, void *next)
{
	return passing.function && passing.number == number ? passing.function : next;
}

#define CALL_OF(name, number, ...) \
	((struct libc_call){ destination(number, NEXT(void *, #name)), number, { __VA_ARGS__ } })
#define PASS(name, number, ...) dispatch(&CALL_OF(name, number, __VA_ARGS__))

EXPORT EARLY void *mmap(void *address, size_t length, int protection, int flags, int fd,
			off_t offset)
{
	return (void *)PASS(mmap, SYS_mmap, (long)address, (long)length, protection, flags, fd,
			    offset);
}

EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
	__attribute__((alias("mmap")));

EXPORT EARLY int munmap(void *address, size_t length)
{
	return (int)PASS(munmap, SYS_munmap, (long)address, (long)length);
}

EXPORT EARLY void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...)
{
	struct libc_call call = CALL_OF(mremap, SYS_mremap, (long)address, (long)old_length,
					(long)new_length, flags);

	TAKE_ARGUMENTS(call, 4, flags);
	return (void *)dispatch(&call);
}

EXPORT EARLY int mprotect(void *address, size_t length, int protection)
{
	return (int)PASS(mprotect, SYS_mprotect, (long)address, (long)length, protection);
}

EXPORT int pkey_mprotect(void *address, size_t length, int protection, int key)
{
	return (int)PASS(pkey_mprotect, SYS_pkey_mprotect, (long)address, (long)length, protection,
			 key);
}

EXPORT EARLY int madvise(void *address, size_t length, int advice)
{
	return (int)PASS(madvise, SYS_madvise, (long)address, (long)length, advice);
}

EXPORT int brk(void *end)
{
	return (int)PASS(brk, SYS_brk, (long)end);
}

EXPORT EARLY void *sbrk(intptr_t change)
{
	return (void *)PASS(sbrk, SYS_LIBC_SBRK, change);
}

EXPORT void *shmat(int id, const void *address, int flags)
{
	return (void *)PASS(shmat, SYS_shmat, id, (long)address, flags);
}

EXPORT int shmdt(const void *address)
{
	return (int)PASS(shmdt, SYS_shmdt, (long)address);
}

EXPORT int mlockall(int flags)
{
	return (int)PASS(mlockall, SYS_mlockall, flags);
}

EXPORT pid_t fork_without_handlers(void) __asm__("_Fork");
pid_t fork_without_handlers(void)
{
	return (pid_t)PASS(_Fork, SYS_LIBC_FORK, 0);
}

EXPORT ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
				const struct iovec *remote, unsigned long remote_count,
				unsigned long flags)
{
	return PASS(process_vm_readv, SYS_process_vm_readv, pid, (long)local, (long)local_count,
		    (long)remote, (long)remote_count, (long)flags);
}

EXPORT ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
				 const struct iovec *remote, unsigned long remote_count,
				 unsigned long flags)
{
	return PASS(process_vm_writev, SYS_process_vm_writev, pid, (long)local, (long)local_count,
		    (long)remote, (long)remote_count, (long)flags);
}

EXPORT EARLY int close(int fd)
{
	return (int)PASS(close, SYS_close, fd);
}

EXPORT int close_range(unsigned first, unsigned last, int flags)
{
	return (int)PASS(close_range, SYS_close_range, first, last, flags);
}

EXPORT void closefrom(int first)
{
	PASS(closefrom, SYS_LIBC_CLOSEFROM, first);
}

EXPORT EARLY int dup2(int fd, int target)
{
	return (int)PASS(dup2, SYS_dup3, fd, target);
}

EXPORT int dup3(int fd, int target, int flags)
{
	return (int)PASS(dup3, SYS_dup3, fd, target, flags);
}

EXPORT int setuid(uid_t user)
{
	return (int)PASS(setuid, SYS_setuid, user);
}

EXPORT int seteuid(uid_t user)
{
	return (int)PASS(seteuid, SYS_setuid, user);
}

EXPORT int setreuid(uid_t real, uid_t effective)
{
	return (int)PASS(setreuid, SYS_setreuid, real, effective);
}

EXPORT int setresuid(uid_t real, uid_t effective, uid_t saved)
{
	return (int)PASS(setresuid, SYS_setresuid, real, effective, saved);
}

EXPORT EARLY int prctl(int option, ...)
{
	struct libc_call call = CALL_OF(prctl, SYS_prctl, option);

	TAKE_ARGUMENTS(call, 1, option);
	return (int)dispatch(&call);
}

EXPORT int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	return (int)PASS(epoll_wait, SYS_epoll_pwait, fd, (long)events, count, timeout);
}

EXPORT int epoll_pwait(int fd, struct epoll_event *events, int count, int timeout,
		       const sigset_t *mask)
{
	return (int)PASS(epoll_pwait, SYS_epoll_pwait, fd, (long)events, count, timeout,
			 (long)mask);
}

/* ---- From inside libc ---- */

/* clang-format off */
#define INNER_CALLS(X) \
	X(munmap, SYS_munmap) X(mmap, SYS_mmap) X(mremap, SYS_mremap) X(mprotect, SYS_mprotect) \
	X(madvise, SYS_madvise) X(brk, SYS_brk) X(sbrk, SYS_LIBC_SBRK) X(_Fork, SYS_LIBC_FORK)
/* clang-format on */

#define PLACE(name, number) INNER_##name,
enum { INNER_CALLS(PLACE) INNER_COUNT };

static struct call_site_patch inner[INNER_COUNT];
static void *exported[INNER_COUNT];

/*
 * UCX, Open MPI and libfabric write a jump over the first function of a name that they find, which
 * may be ours. They count on it to show them libc's own calls too, so those go through ours.
 */
static long pass_inner(size_t place, struct libc_call call)
{
	struct inner_call outer = passing;

	if (call.number == SYS_LIBC_FORK) {
		call.function = inner[place].function;
		return dispatch(&call);
	}
	passing = (struct inner_call){ call.number, inner[place].function };
	call.function = exported[place];
	claims_inside_libc = true;

	long result = dispatch(&call);

	passing = outer;
	claims_inside_libc = outer.function;
	return result;
}

#define HOOK(name, number)                                                                         \
	static long inner_##name(long a, long b, long c, long d, long e, long f)                   \
	{                                                                                          \
		return pass_inner(INNER_##name,                                                    \
				  (struct libc_call){ NULL, number, { a, b, c, d, e, f }, true }); \
	}
INNER_CALLS(HOOK)

static void describe(size_t place, const char *name, any_function hook)
{
	inner[place] = (struct call_site_patch){ symbols_of_libc(name), (void *)hook };
	exported[place] = symbols_own(name);
}

static void follow(void)
{
#define DESCRIBE(name, number) describe(INNER_##name, #name, inner_##name);
	INNER_CALLS(DESCRIBE)
	if (!call_sites_patch(inner, INNER_COUNT) || !inner[INNER__Fork].count)
		pages_lack_hooks();
}

void libc_calls_follow(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, follow);
}
