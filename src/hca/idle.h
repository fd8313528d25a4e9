/*
 * What a thread does whose polls find nothing: it runs shared copies, and gives its CPU to other
 * pollers.
 */
#pragma once

#include "mem/shared_copy.h"

extern THREAD_LOCAL uint32_t idle_polls, idle_next_look;

void idle_look_around(struct session *session);

/* For a thread that is about to wait briefly: has the pollers on its CPU yield to it. */
void idle_ask_for_turns(struct session *session);

/* After each poll, with no lock held. */
static ALWAYS_INLINE void idle_note_poll(struct session *session, int got)
{
	if (got) {
		idle_polls = 0;
		return;
	}
	shared_copy_run_if_offered(session);
	if (unlikely(++idle_polls >= idle_next_look))
		idle_look_around(session);
}
