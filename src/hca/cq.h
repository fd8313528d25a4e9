/*
 * Completion queues. What this process completes goes into a private queue. What peers
 * deliver waits in their completion rings until it is polled, or drained into the private queue.
 */
#pragma once

#include "hca/pd.h"
#include "util/waiter.h"

/* A queue pair, as its CQs know it. */
struct cq_user {
	_Atomic uint32_t
		retired; /* its sends up to here have been polled; under the send CQ's lock */
};

struct completion {
	struct ibv_wc wc;
	struct cq_user *user;
	uint32_t sends_retired; /* polling it frees the send queue up to here */
	bool is_send;
};

/* What only the extended way to poll can show, and only a CQ that asks for it keeps. */
struct completion_extras {
	uint64_t time_ns; /* of os_now_ns(), which is the device's clock */
	struct ibv_wc_tm_info tm;
	uint32_t flow_tag;
	uint16_t cvlan;
};

/* The consumer's side of a ring_record. */
struct ring {
	struct ring_record *record;
	uint32_t head, mask; /* in cells */
	uint32_t consumed;   /* in messages */
	uint32_t producer_id;
	uint64_t offset;
};

struct cq {
	struct object object;
	struct session *session;
	struct cq_record *record;

	struct lock lock; /* for all that follows */
	struct completion *entries;
	uint32_t capacity; /* one less than the private queue's size, and so its mask too */
	uint32_t head;
	_Atomic uint32_t count;
	uint32_t entry_polls; /* since the completion rings had their turn */
	struct ring *rings;
	uint32_t ring_count, next_ring;
	_Atomic(struct waiter *) poller; /* the latest, until diag/hang_cqs.c takes it; no lock */
	bool ignores_overrun, overrun;
	struct cqe_ring *ring;	      /* if its program reads it in memory; see cqe_ring.h */
	uint32_t looked_at, notified; /* in `ring`: the CQEs before the next to give an event, and
					 up to the last that did */
	struct completion_extras *extras;     /* one for each entry of the private queue, or NULL */
	struct completion_extras next_extras; /* for the entry that is about to be appended */
	struct {
		uint32_t count, period_us;
		uint32_t held; /* completions that would have given an event */
		uint64_t due_ns;
		struct list node; /* under the adapter lock */
	} moderation;
	struct list stalled; /* queue pairs whose sends wait; polling tries them again */
	_Atomic uint32_t stalled_count;
	_Atomic uint32_t wire_users; /* queue pairs that packets can reach; needs no lock */

	uint32_t owed;	       /* completions, which --check counts under its own lock */
	bool is_too_small;     /* --check has said so */
	bool overrun_reported; /* under the adapter lock */
	uint64_t record_offset;
	uint32_t key, number;
	struct pd *parent; /* or NULL */
	struct pd_buffer buffer;
};

static inline bool completion_is_receive(const struct ibv_wc *wc)
{
	return wc->opcode & IBV_WC_RECV && wc->opcode != IBV_WC_DRIVER1;
}

/* These two need no lock. */
bool cq_is_armed_with_completions(struct cq *cq);
bool cq_try_disarm(struct cq *cq);

/* The rest needs the CQ's lock. */

/* Removes a queue pair's completions, as adapters do when it is reset or destroyed. */
void cq_purge(struct cq *cq, const struct cq_user *user);

/* Arms it, if it is not armed for more already. Peers then ring for it once more. */
void cq_rearm(struct cq *cq, enum cq_arming at_least);
/* Gives the event that moderation has held back. */
void cq_give_event(struct cq *cq);
void cq_fire(struct cq *cq, bool solicited);

/* Gives an event if the CQ is armed for such a completion. Errors count as solicited. */
static ALWAYS_INLINE void cq_notify(struct cq *cq, bool solicited)
{
	if (unlikely(load_relaxed(&cq->record->arming) & CQ_ARMING_MASK))
		cq_fire(cq, solicited);
}

/* Puts it in error, for the thread's reason. */
void cq_fail(struct cq *cq);

struct completion *cq_overflow(struct cq *cq);
struct completion *cq_add_extras(struct cq *cq, struct completion *entry);

/* Returns a new last entry for the caller to fill in, or NULL if the CQ has overrun. */
static ALWAYS_INLINE struct completion *cq_append(struct cq *cq)
{
	uint32_t count = load_relaxed(&cq->count);

	assert(lock_counts[LOCK_CQ]);
	if (unlikely(count == cq->capacity || cq->overrun))
		return cq_overflow(cq);
	store_relaxed(&cq->count, count + 1);

	struct completion *entry = &cq->entries[(cq->head + count) & cq->capacity];

	return unlikely(cq->extras) ? cq_add_extras(cq, entry) : entry;
}
