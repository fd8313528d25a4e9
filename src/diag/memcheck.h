/* Tells valgrind's memcheck what the adapter does to memory. Without it, these do nothing. */
#pragma once

#include "hca/mr.h"

/* The bytes that a program sends need not be initialised, so it is not to judge how they move. */
void memcheck_set_muted(bool mutes);

static ALWAYS_INLINE void memcheck_mute(void)
{
	if (unlikely(debug_settings.has_valgrind))
		memcheck_set_muted(true);
}

static ALWAYS_INLINE void memcheck_unmute(void)
{
	if (unlikely(debug_settings.has_valgrind))
		memcheck_set_muted(false);
}

/* As the process exits. valgrind warns of a thread that ends while it is muted. */
void memcheck_finish(void);

void memcheck_note_region(const struct mr *mr);
void memcheck_judge(const struct access *access, bool is_now);
void memcheck_note_lost_accesses(struct hca *hca);
