/*
 * A message that follows an RDMA read without a fence may arrive first. That is a race only if the
 * target then changes the bytes, so a probe looks whether it does before the read's completion is
 * polled. There is one at a time. Callers hold the lock of tracker.c, unless told otherwise.
 */
#pragma once

#include "diag/entry.h"

/* The read that is being probed, or NULL. It must last until a completion shows that it is done. */
extern const struct entry *read_probe_entry;

/* Only the first few from each place are probed, as that takes time. */
bool read_probe_is_due(const struct entry *read);

/* Returns false if the target's memory is out of reach. */
bool read_probe_begin(struct entry *read, const struct entry *message);

/* This process may be changing those bytes itself. */
void read_probe_note_write(uint64_t target);

/* The probed read is being forgotten: because this thread has polled it, or for another reason. */
void read_probe_end(bool is_polled);

/* With no lock, before the program sees what this thread has polled. */
void read_probe_finish(void);

/* In the child of a fork. */
void read_probe_forget(void);
