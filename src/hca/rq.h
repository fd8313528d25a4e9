/* The owner's side of a receive queue, whether a queue pair's own or a shared one. */
#pragma once

#include "hca/pd.h"
#include "hca/wqe_ring.h"

/* The owner's own notes on a WQE. */
struct receive_note {
	uint64_t wr_id;
	bool is_posted; /* kept only in a shared queue */
};

/* A queue pair that has refused a packet for want of a receive. */
struct rq_waiter {
	struct qp *qp;
	void (*wake)(struct qp *qp);
	struct list node; /* under the queue's lock */
	struct rq *rq;	  /* that it has last waited on, or NULL */
};

struct rq {
	struct session *session;
	struct rq_record *record;
	uint64_t record_offset;
	bool shared;
	uint32_t max_sge, pd;

	struct lock lock; /* for posting; in a shared queue, for all that follows */
	struct rq_layout layout;
	uint64_t block;
	struct receive_note *notes; /* by WQE number */
	uint32_t max_wr;
	uint64_t posted;
	_Atomic uint64_t completed; /* in a private queue, written under its CQ's lock */
	uint32_t *free_numbers;	    /* of a shared queue's WQEs, which complete in any order */
	uint32_t free_count, used_numbers;
	struct list waiters;
	const struct wqe_ring *ring; /* or NULL; with one, `posted` and `completed` are not kept */
};

/* These need the adapter lock. */
int rq_init(struct rq *rq, const struct pd *pd, uint32_t max_wr, uint32_t max_sge, bool shared);
void rq_fini(struct rq *rq);
int rq_resize(struct rq *rq, uint32_t max_wr);
/* For one that nobody has used yet. It then has 2^log_size WQEs. */
int rq_attach_ring(struct rq *rq, const struct wqe_ring *ring, unsigned log_size);

/* For the owner, before it looks at the record of a queue of any kind. */
static ALWAYS_INLINE void rq_refresh(const struct rq *rq)
{
	if (unlikely(rq->ring))
		wqe_ring_fetch_own(rq->session, rq->record);
}

static ALWAYS_INLINE void rq_write_wqe(struct rq *rq, const struct ibv_recv_wr *wr)
{
	uint32_t number = (uint32_t)rq->posted & rq->layout.mask, num_sge = (uint32_t)wr->num_sge;

	if (rq->shared)
		number = rq->free_count ? rq->free_numbers[--rq->free_count] : rq->used_numbers++;

	struct receive_wqe *wqe = rq_wqe(&rq->layout, number);

	wqe->num_sge = num_sge;
	for (uint32_t i = 0; i < num_sge; i++)
		wqe->sges[i] = wr->sg_list[i];
	rq->notes[number] = (struct receive_note){ wr->wr_id, true };
	if (rq->shared) {
		store_release(&wqe->claim, rq->posted);
		store_relaxed(rq_ring_entry(&rq->layout, rq->posted), number);
	}
	rq->posted++;
}

/* Needs the queue's lock. Returns 0, or a negative errno and the request in `*bad`. */
static ALWAYS_INLINE int rq_post(struct rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int ret = 0;

	assert(lock_counts[LOCK_RQ]);
	for (; wr; wr = wr->next) {
		if (unlikely((uint32_t)wr->num_sge > rq->max_sge))
			ret = refuse(-EINVAL, "a receive has %d SGEs, and the queue allows %u",
				     wr->num_sge, rq->max_sge);
		else if (unlikely(rq->posted - load_acquire(&rq->completed) >= rq->max_wr))
			ret = refuse(-ENOMEM, "the receive queue is full, at %u", rq->max_wr);
		if (unlikely(ret)) {
			*bad = wr;
			break;
		}
		rq_write_wqe(rq, wr);
	}
	store_release(&rq->record->posted, rq->posted); /* pairs with the senders' loads */
	return ret;
}

/* How many receives messages have taken, for the owner as a responder. */
static inline uint64_t rq_taken(const struct rq *rq)
{
	return load_relaxed(rq->shared || rq->ring ? &rq->record->taken : &rq->completed);
}

/* Returns false if there is a receive. Otherwise the waiter's `wake` is called once there is. */
bool rq_await(struct rq *rq, struct rq_waiter *waiter);
void rq_cancel_wait(struct rq_waiter *waiter);

void rq_wake_senders(struct rq *rq);

/* After rq_post(), without the lock: lets the sends go that were waiting for a receive. */
static ALWAYS_INLINE void rq_announce(struct rq *rq)
{
	fence_light(); /* pairs with the heavy fence of a sender that is about to sleep */
	if (unlikely(load_relaxed(&rq->record->wanted)))
		rq_wake_senders(rq);
}

/* For a shared queue, under its lock. */
static ALWAYS_INLINE bool rq_is_posted(const struct rq *rq, uint32_t number)
{
	return number < rq->used_numbers && rq->notes[number].is_posted;
}

/* Frees a WQE that has completed, and returns its wr_id. */
static ALWAYS_INLINE uint64_t rq_release(struct rq *rq, uint32_t number)
{
	uint64_t wr_id = rq->notes[number].wr_id;

	assert(load_relaxed(&rq->completed) != load_relaxed(&rq->record->posted));
	if (rq->shared) {
		rq->notes[number].is_posted = false;
		rq->free_numbers[rq->free_count++] = number;
	}
	store_release(&rq->completed, load_relaxed(&rq->completed) + 1);
	return wr_id;
}
