/*
 * How one member asks another's progress thread to look at an object. A request is a bit, so it
 * needs no room and no lock; objects whose numbers are DOORBELL_BITS apart share one.
 */
#pragma once

#include "ipc/peer.h"

void doorbell_ring(struct peer *peer, enum doorbell_kind kind, uint32_t id);
void doorbell_ring_self(struct session *session, enum doorbell_kind kind, uint32_t id);

/* Clears this process's requests of a kind, and calls `handle` for each number below `end`. */
void doorbell_serve(struct session *session, enum doorbell_kind kind, uint32_t end,
		    void (*handle)(void *owner, uint32_t id), void *owner);

/* Has `peer` wake this process the next time that it calls doorbell_wake_sleepers(). */
void doorbell_sleep_on(struct peer *peer);
void doorbell_wake_sleepers(struct session *session);

/*
 * A thread that waits for a completion event serves the CQs' requests itself, which saves waking
 * two threads in turn. Any such thread will do, and one of DOORBELL_WAITER_BITS chooses the best.
 */
#define DOORBELL_WAITER_BITS 32

void doorbell_ring_for_event(struct peer *peer, const struct cq_record *cq);

/* Read it, see that there is no event, and then wait with it. */
static inline uint32_t doorbell_waiter_rings(const struct session *session)
{
	return session->arena.header->waiter_rings;
}

/*
 * A cancellation point. Returns -EINTR as read() would, or else 0, and then the caller must serve
 * the CQs' requests.
 */
int doorbell_wait(struct session *session, uint32_t rings, uint32_t bit);
void doorbell_wake_waiters(struct session *session, uint32_t bit);
