/*
 * Runs a function while no other thread of this process runs, and no signal handler. A helper
 * process that shares the address space stops the threads with ptrace, which sends no signal.
 *
 * A stopped thread may hold any lock. So the function must take none, allocate nothing and call
 * nothing in libc. Callers serialise.
 */
#pragma once

#include "util/range_set.h"

/*
 * `moving` has the pages that the function may replace. `exclusive` says that the caller is not
 * the progress thread, and keeps that from working, so that a program with one thread needs no
 * helper.
 *
 * Returns 0; -EAGAIN if a thread is held up in the kernel; or -EPERM if the host forbids a stop.
 */
int stop_and_call(long (*function)(void *), void *argument, struct range moving, bool exclusive);

/* The same with no stop, for pages that no other thread uses. Returns what the function does. */
long stop_nobody_and_call(long (*function)(void *), void *argument, struct range moving);

/* The pages of the calling thread's control block, which the kernel writes to at any time. */
struct range stop_own_control_block(void);

/* For the function: whether the range meets the control block of any of the program's threads. */
bool stop_meets_control_block(struct range range);
