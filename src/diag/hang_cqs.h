/* Waits for a completion or an event that the process's own queues will not give. */
#pragma once

#include "diag/hang_look.h"

/* Brings the look's `cqs` up to date. Returns false without memory. */
bool hang_look_at_cqs(struct hang_look *look);

void hang_find_cqs(struct hang_look *look);

/* "polls", or the like. The name of a CQ follows it. */
const char *hang_wait_verb(const struct thread *thread);

/*
 * What the thread may have meant to wait for, or NULL. `*poster` is the waiter_name() of the thread
 * that posted it. The text is the thread's reason.
 */
const char *hang_guess_mistake(const struct hang_look *look, const struct thread *thread,
			       const void **poster);
