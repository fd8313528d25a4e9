/*
 * The last way to a peer's memory: its progress thread makes the copy, through a buffer in its
 * arena. It serves a process that has changed its user, and memory that is protected.
 */
#pragma once

#include "mem/span.h"

/* On a visit. These return what those of reach.h do: -EBUSY if the thread has not answered. */
int owner_copy_copy(struct visit *visit, struct peer *peer, struct span span, char *local,
		    bool write);
int owner_copy_atomic(struct visit *visit, struct peer *peer, struct span span,
		      const struct atomic_request *atomic, uint64_t *original);

/* For the progress thread. It takes no lock. */
void owner_copy_serve(struct session *session);
