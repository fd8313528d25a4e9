/* Tells whether the program could notice its pages being moved. Callers serialise. */
#pragma once

#include "shm/records.h"

/* Whether the caller and the progress thread are the only threads. */
bool hazards_single_threaded(void);

/* Returns PAGES_MOVED if nothing speaks against moving the range, else what does. */
enum page_verdict hazards_check(uint64_t start, uint64_t end);

/* Notes madvise advice that belongs to the mapping, and that a move would lose. Any thread. */
void hazards_note_advice(uint64_t start, uint64_t end);
