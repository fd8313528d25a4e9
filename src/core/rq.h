/* The owner's side of a receive queue, whether a queue pair's own or a shared one. */
#pragma once

#include "base/lock.h"
#include "core/match.h"
#include "core/pd.h"
#include "shm/session.h"

/* The owner's own notes on a WQE. */
struct receive_note {
	uint64_t wr_id;
	/* Its first buffer, as checked when it was posted; good until a receive key is closed. */
	uint64_t address;
	uint32_t keys_closed;
	uint16_t valid_bytes;
	bool is_posted; /* kept only in a shared queue */
};

struct rq {
	struct rq_record *record;
	uint64_t record_offset;
	bool shared;
	uint32_t max_sge, pd;
	uint32_t cq; /* as in a key_record */

	struct lock lock; /* for posting; in a shared queue, for all that follows */
	struct rq_layout layout;
	uint64_t block;
	struct receive_note *notes; /* by WQE number */
	uint32_t max_wr;
	uint64_t posted;
	_Atomic uint64_t completed; /* in a private queue, written under its CQ's lock */
	uint32_t *free_numbers;	    /* of a shared queue's WQEs, which complete in any order */
	uint32_t free_count, used_numbers;
};

/* These three need the adapter lock. A shared queue has no `cq`. */
int rq_init(struct rq *rq, const struct pd *pd, uint32_t max_wr, uint32_t max_sge,
	    const struct ibv_cq *cq);
void rq_fini(struct rq *rq);
int rq_resize(struct rq *rq, uint32_t max_wr);

static inline void rq_mark_key(const struct rq *rq, struct key_record *key)
{
	if (load_relaxed(&key->receive_cq) != SEVERAL_CQS &&
	    !atomic_compare_exchange_strong(&key->receive_cq, &(uint32_t){ 0 }, rq->cq))
		store_relaxed(&key->receive_cq, SEVERAL_CQS);
}

static ALWAYS_INLINE void rq_write_wqe(struct rq *rq, const struct ibv_recv_wr *wr)
{
	struct key_use use = { .pd = rq->pd, .access = RECEIVE_ACCESS };
	uint32_t keys_closed = load_acquire(&session.arena.header->receive_keys_closed);
	uint32_t number = (uint32_t)rq->posted & rq->layout.mask, num_sge = (uint32_t)wr->num_sge;
	struct span first = { 0 };

	if (rq->shared)
		number = rq->free_count ? rq->free_numbers[--rq->free_count] : rq->used_numbers++;

	struct receive_wqe *wqe = rq_wqe(&rq->layout, number);

	wqe->num_sge = num_sge;
	for (uint32_t i = 0; i < num_sge; i++) {
		struct ibv_sge sge = wr->sg_list[i];
		struct key_record *key = key_locate(&session.arena, sge.lkey);

		wqe->sges[i] = sge;
		if (key && unlikely(load_relaxed(&key->receive_cq) != rq->cq))
			rq_mark_key(rq, key);
		if (i == 0)
			key_check_record(key, use, sge, &first);
	}
	rq->notes[number] =
		(struct receive_note){ wr->wr_id, first.address, keys_closed,
				       (uint16_t)min_u64(first.length, UINT16_MAX), true };
	if (rq->shared) {
		store_release(&wqe->claim, rq->posted);
		store_relaxed(rq_ring_entry(&rq->layout, rq->posted), number);
	} else if (unlikely(first.length < load_relaxed(&rq->record->assured_bytes))) {
		store_relaxed(&rq->record->assured_bytes, first.length);
	}
	rq->posted++;
}

/* Needs the queue's lock. Returns 0, or a negative errno and the request in `*bad`. */
static ALWAYS_INLINE int rq_post(struct rq *rq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int ret = 0;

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
	uint64_t wr_id = rq->notes[number].wr_id;

	if (rq->shared) {
		rq->notes[number].is_posted = false;
		rq->free_numbers[rq->free_count++] = number;
	}
	store_release(&rq->completed, load_relaxed(&rq->completed) + 1);
	return wr_id;
}
