/* The checks on objects: use after their end, events that hold them, and leaks. */
#pragma once

#include "hca/context.h"

/* Keeps a destroyed object's handle for a while, so that a use of it is seen. */
void lifetimes_bury(struct object *object);

/* Returns 0, or -EINVAL after reporting that the object has been destroyed. */
int lifetimes_check_alive(const struct object *object);

/*
 * For a CQ, a queue pair or an SRQ that has been destroyed: returns false, after reporting it, if
 * waiting for its events to be acknowledged would last for ever.
 */
bool lifetimes_may_await_events(const struct object *object);

/*
 * Needs the adapter lock. Reports what the program leaves in a context. `when` ends the sentence.
 */
void lifetimes_check_leaks(struct context *context, const char *when);

/* Has the leaks checked once the process has run all its destructors. */
void lifetimes_check_at_exit(struct hca *hca);

/* In the child of a fork. */
void lifetimes_forget(void);
