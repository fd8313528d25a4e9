/* Every way to make a process with a copy of the memory. fork() itself calls _Fork(). */
#include "front/interpose/libc_calls.h"

#include "front/export.h"
#include "front/interpose/symbols.h"
#include "mem/claims.h"
#include "mem/snapshot.h"
#include "util/stack_call.h"
#include "util/syscall.h"

#include <sched.h>
#include <stdarg.h>

/* Such a child shares the memory, or has no use of the thread's variables. */
#define NO_PLAIN_FORK (CLONE_VM | CLONE_SETTLS)

/* The start of struct clone_args. */
enum { CLONE3_FLAGS = 0, CLONE3_STACK = 5 };

static long make_child(void *call)
{
	return (pid_t)libc_call_make(call);
}

static bool is_plain_fork(const struct libc_call *call)
{
	const uint64_t *fields = to_pointer((uint64_t)call->arguments[0]);

	if (call->number == SYS_clone)
		return !(call->arguments[0] & NO_PLAIN_FORK) && !call->arguments[1];
	/* Programs pass NULL to learn whether the kernel has clone3. */
	return call->number != SYS_clone3 ||
	       (fields && !(fields[CLONE3_FLAGS] & NO_PLAIN_FORK) && !fields[CLONE3_STACK]);
}

long libc_call_to_fork(const struct libc_call *call)
{
	return claims_are_started() && is_plain_fork(call)
		       ? snapshot_around(make_child, (void *)call)
		       : libc_call_make(call);
}

struct child_start {
	int (*function)(void *);
	void *argument;
};

static long start_child(void *argument)
{
	const struct child_start *start = argument;

	return start->function(start->argument);
}

/* The child's stack may be among the moved pages, so it goes there only once it has its copy. */
EXPORT int clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
	va_list list;

	va_start(list, argument);

	long parent_tid = va_arg(list, long), tls = va_arg(list, long),
	     child_tid = va_arg(list, long);

	va_end(list);
	if (!claims_are_started() || flags & NO_PLAIN_FORK || !function || !stack)
		return NEXT(__typeof__(&clone), "clone")(function, stack, flags, argument,
							 parent_tid, tls, child_tid);

	/* The architectures differ in which of the last two is which. */
	struct libc_call call = { NULL,
				  SYS_clone,
				  { (unsigned)flags, 0, parent_tid, child_tid, child_tid } };
	long pid = libc_call_to_fork(&call);

	if (!pid)
		sys_call(SYS_exit,
			 stack_call(start_child, &(struct child_start){ function, argument },
				    to_pointer(align_down((uintptr_t)stack, 16))));
	return (int)pid;
}
