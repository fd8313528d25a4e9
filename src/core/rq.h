/* The owner's side of a receive queue, whether a queue pair's own or a shared one. */
#pragma once

#include "base/lock.h"
#include "core/match.h"

struct rq {
	struct rq_record *record;
	uint64_t record_offset;
	bool shared;
	uint32_t max_sge, pd;

	struct lock lock; /* for posting; in a shared queue, for all that follows */
	struct rq_layout layout;
	uint64_t block;
	uint64_t *wr_ids; /* by WQE number */
	uint32_t max_wr;
	uint64_t posted;
	_Atomic uint64_t completed; /* in a private queue, written under its CQ's lock */
	uint32_t *free_numbers;	    /* of a shared queue's WQEs, which complete in any order */
	uint32_t free_count, used_numbers;
};

/* These three need the adapter lock. */
int rq_init(struct rq *rq, uint32_t pd, uint32_t max_wr, uint32_t max_sge, bool shared);
void rq_fini(struct rq *rq);
int rq_resize(struct rq *rq, uint32_t max_wr);

/* Needs the queue's lock. Returns 0, or a negative errno and the request in `*bad`. */
int rq_post(struct rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

void rq_wake_senders(struct rq *rq);

/* After rq_post(), without the lock: lets the sends go that were waiting for a receive. */
static ALWAYS_INLINE void rq_announce(struct rq *rq)
{
	fence_light(); /* pairs with the heavy fence of a sender that is about to sleep */
	if (unlikely(load_relaxed(&rq->record->wanted)))
		rq_wake_senders(rq);
}

/* Frees a WQE that has completed, and returns its wr_id. */
static ALWAYS_INLINE uint64_t rq_release(struct rq *rq, uint32_t number)
{
	uint64_t wr_id = rq->wr_ids[number];

	if (rq->shared) {
		store_relaxed(&rq_wqe(&rq->layout, number)->claim, CLAIM_IDLE);
		rq->free_numbers[rq->free_count++] = number;
	}
	store_release(&rq->completed, load_relaxed(&rq->completed) + 1);
	return wr_id;
}
