/*
 * Requests whose order verbs leave open, and that meet in the same bytes. One that has not begun
 * can have caused nothing, so whatever else meets its bytes then is in a race with it.
 * docs/internals/diagnostics.md has the rules. Callers hold the lock of tracker.c.
 */
#pragma once

#include "diag/entry.h"

/*
 * With the queue pair's lock, for an entry that has its buffers. Returns whether it may overtake an
 * earlier request, and so is not to be held back itself.
 */
bool races_post(struct entry *entry, const struct request *request);

/* For one that will be held back for long: shows it to the other processes of its target. */
void races_announce(struct entry *entry);

void races_begin(struct entry *entry);
void races_end(struct entry *entry);

/* Reports what was left open. */
void races_settle(struct tracker *tracker);
void races_close(struct tracker *tracker);

/* In the child of a fork. */
void races_forget(void);
