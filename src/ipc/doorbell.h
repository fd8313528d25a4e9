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
