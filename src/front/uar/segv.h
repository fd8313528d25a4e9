/*
 * Takes SIGSEGV ahead of the program, which goes on seeing its own handler and masks. The signal
 * can never be blocked, as a fault would then kill. SIGSTKFLT, which Linux does not use, is blocked
 * in its place.
 */
#pragma once

#include "util/util.h"

#include <signal.h>
#include <ucontext.h>

/* Runs with all signals blocked. Returns false for a fault that is the program's. */
typedef bool segv_filter(const siginfo_t *info, ucontext_t *context);

void segv_start(segv_filter *filter);
/* From code that has set a handler by a bare system call. That one becomes the program's. */
void segv_take_back(void);
/* In the child of a fork. */
void segv_note_fork(void);
