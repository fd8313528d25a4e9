/*
 * A copy by system call spends half its time on pinning pages, and the owner of the memory is often
 * polling an idle CQ meanwhile. So a visitor offers half of a long copy to its host, as a shared
 * copy. Nothing depends on the host's taking it.
 */
#pragma once

#include "ipc/session.h"
#include "mem/span.h"

/* Below this, the second system call costs too much when nobody helps. */
#define SHARED_COPY_FROM_BYTES (128 * KIB)

/* On a visit. shared_copy_settle() must follow. */
void shared_copy_offer(struct visit *visit, struct peer *host, struct span span, void *local,
		       bool to_host);

/* Returns whether the host has made the copy. Either way it will touch nothing more. */
bool shared_copy_settle(struct visit *visit);

void shared_copy_run(struct session *session);

/* For a thread with nothing to do, that holds no lock and is on no visit. */
static ALWAYS_INLINE void shared_copy_run_if_offered(struct session *session)
{
	if (unlikely(load_relaxed(&session->arena.header->shared_copy_from)))
		shared_copy_run(session);
}
