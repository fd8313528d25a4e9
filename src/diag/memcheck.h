/* Tells valgrind's memcheck what the adapter does to memory. Without it, these do nothing. */
#pragma once

#include "hca/mr.h"

/* The bytes that a program sends need not be initialised, so it is not to judge how they move. */
void memcheck_mute(void);
void memcheck_unmute(void);

void memcheck_note_region(const struct mr *mr);
void memcheck_judge(const struct access *access, bool is_now);
void memcheck_note_lost_accesses(struct hca *hca);
