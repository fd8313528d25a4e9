/*
 * Hides a ptrace stop from the system call that it has cut short. Linux restarts most calls by
 * itself. The others give EINTR or a short count, and are sent on to do the rest.
 */
#pragma once

#include "util/util.h"

#include <sys/types.h>

/* For the tracer of a stopped thread. Returns the thread's pointer to its control block. */
uint64_t restart_call_of(pid_t tid);

/*
 * The kernel does not say how much of a timeout has passed. A thread that notes the start of its
 * wait, and 0 afterwards, keeps its deadline. Any other's begins anew at the first stop.
 */
void restart_note_wait(uint64_t began_ns);
