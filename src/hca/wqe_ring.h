/*
 * Receive queues that a program fills in its own memory, with no call of ours. As an adapter
 * fetches WQEs ahead, whoever finds the queue's record empty copies the next few there. From then
 * on they are receives like any other, whose wr_id is their number in the ring.
 *
 * In a queue pair's own queue, the record's `taken` counts those that have completed.
 */
#pragma once

#include "hca/match.h"

struct peer;
struct visit;

#define MAX_RING_STRIDE 1024

/* On a visit. Returns 0, -EINTR or -EBUSY. */
int wqe_ring_fetch(struct visit *visit, struct peer *peer, struct rq_record *rq);

/* Whether a fetch is due, for a caller that knows how many receives have been taken. */
static ALWAYS_INLINE bool wqe_ring_is_due(const struct rq_record *rq, uint64_t taken)
{
	/* A limit is about all that has been posted. */
	return unlikely(rq->wqe_ring) &&
	       ((int64_t)(load_acquire(&rq->posted) - taken) <= 0 || load_relaxed(&rq->limit));
}

/* For the owner, off a visit. */
void wqe_ring_fetch_own(struct session *session, struct rq_record *rq);
