/*
 * The calls into libc that regions, moved pages and our descriptors depend on. Each reaches us in
 * one of three ways: by its function's name, through syscall(), or from inside libc, as when free()
 * unmaps.
 */
#pragma once

#include "util/util.h"

#define CALL_ARGUMENTS 6

/* Numbers for libc's functions that have no system call of the same form. */
#define SYS_LIBC_FORK (-1)
#define SYS_LIBC_SBRK (-2)
#define SYS_LIBC_CLOSEFROM (-3)

struct libc_call {
	/* What makes the call. It takes the system call's arguments; NULL for syscall(). */
	void *function;
	long number, arguments[CALL_ARGUMENTS];
	bool is_libcs_own;
};

/* Passes it on. Like each function here, it returns what libc's does, and sets errno. */
long libc_call_make(const struct libc_call *call);

/* In libc_memory.c. */
long libc_call_on_memory(const struct libc_call *call);

/* In libc_close.c. */
long libc_call_to_close(const struct libc_call *call);

/* In libc_fork.c. */
long libc_call_to_fork(const struct libc_call *call);

/* In libc_process_vm.c. */
long libc_call_on_process(const struct libc_call *call);

/* Begins to follow libc's own calls. Does nothing the second time. */
void libc_calls_follow(void);
