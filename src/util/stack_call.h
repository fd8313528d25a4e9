/* Running a function on another stack. */
#pragma once

#include "util/util.h"

/* `top` is the stack's end, aligned to 16 bytes. Returns what the function does. */
long stack_call(long (*function)(void *), void *argument, void *top);

/*
 * Makes the call in a new process, which exits with its result. It runs no fork handler, and no
 * sanitizer's. Returns the process's ID, or a negative errno.
 */
long stack_call_in_clone(long (*function)(void *), void *argument, void *top, long clone_flags);
