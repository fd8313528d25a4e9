#include "util/owned.h"

#include "util/descriptors.h"
#include "util/syscall.h"

#include <fcntl.h>

/* Above the numbers that programs choose for dup2. */
#define HIDDEN_FROM 64
#define HIDDEN 1
#define HIDDEN_FOR_CHILDREN 2

static struct descriptors owners;
static _Atomic long process;

_Atomic uint32_t owned_end;

/* ThreadSanitizer sees no bare system call, and would take the number's next use for a race. */
#ifdef __SANITIZE_THREAD__
void tell_sanitizer_of_close(long fd) __asm__("__sanitizer_syscall_pre_impl_close");
#else
#define tell_sanitizer_of_close(fd) ((void)0)
#endif

static void drop(int fd)
{
	if (owned_is_ours(fd))
		descriptors_set(&owners, fd, 0);
}

void owned_discard(int fd)
{
	if (fd < 0)
		return;
	drop(fd);
	tell_sanitizer_of_close(fd);
	sys_call(SYS_close, fd);
}

static int note(int fd, uint64_t owner)
{
	int ret = descriptors_set(&owners, fd, owner);

	if (!ret)
		mark_raise(&owned_end, (uint32_t)fd + 1);
	if (!process)
		process = sys_call(SYS_getpid);
	return ret;
}

static int hide(int fd, uint64_t how)
{
	int moved = fd >= 0 && fd < HIDDEN_FROM
			    ? (int)sys_call(SYS_fcntl, fd, F_DUPFD_CLOEXEC, HIDDEN_FROM)
			    : -1;

	if (moved >= 0) {
		owned_discard(fd);
		fd = moved;
	}
	if (fd >= 0)
		note(fd, how);
	return fd;
}

int owned_hide(int fd)
{
	return hide(fd, HIDDEN);
}

int owned_hide_for_children(int fd)
{
	return hide(fd, HIDDEN_FOR_CHILDREN);
}

int owned_show(int fd, const void *owner)
{
	/* It may be the child of a bare clone, which has run no handler of fork. */
	process = sys_call(SYS_getpid);
	return note(fd, (uintptr_t)owner);
}

int owned_by(int fd, const void *owner)
{
	return descriptors_get(&owners, fd) == (uintptr_t)owner ? fd : -1;
}

void owned_close(int *fd, const void *owner)
{
	owned_discard(owned_by(*fd, owner));
	*fd = -1;
}

bool owned_is_ours(int fd)
{
	return descriptors_get(&owners, fd) && process == sys_call(SYS_getpid);
}

bool owned_give_up(int fd)
{
	uint64_t owner = descriptors_get(&owners, fd);

	if (owner == HIDDEN || owner == HIDDEN_FOR_CHILDREN)
		return false;
	drop(fd);
	return true;
}

void owned_inherit(void)
{
	process = sys_call(SYS_getpid);
	for (int fd = 0; fd < (int)owned_end; fd++)
		if (descriptors_get(&owners, fd) == HIDDEN)
			owned_discard(fd);
}
