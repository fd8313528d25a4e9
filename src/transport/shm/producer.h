/* The producer's side of a completion ring: this process's way into one CQ of a peer. */
#pragma once

#include "hca/cached_key.h"
#include "ipc/visit.h"
#include "util/list.h"
#include "util/lock.h"
#include "util/os.h"

#define PRODUCER_BUCKETS 1024

/* An adapter's producers. */
struct producers {
	pthread_mutex_t mutex;		       /* also for each one's references */
	struct list buckets[PRODUCER_BUCKETS]; /* holds a reference to each */
	uint32_t count, sweep_at;
};

struct producer {
	struct ring_record *record;
	struct peer *peer;
	uint32_t cell_count, cq_serial;
	struct cached_key cqes; /* only if it `writes_cqes` */
	bool writes_cqes; /* its CQ has a ring of them, and `record` is only a place to build a cell
			   */

	struct lock lock;	/* for the next six */
	uint32_t tail, sent;	/* in cells, and in messages */
	uint32_t head, allowed; /* the consumer's credit, as last seen */
	uint32_t arming_rung;	/* the CQ's `arming` when we last rang for it */
	uint64_t blocked_since_ns;

	uint32_t references;
	uint64_t offset;
	struct list node;
};

/* Takes zeroed memory. */
void producers_init(struct producers *all);

/* Takes a reference, and makes the completion ring on first use. Returns 0, -EINTR or -ENOMEM. */
int producer_get(struct producers *all, struct visit *visit, struct peer *peer,
		 struct cq_record *cq, struct producer **result);
void producer_put(struct producers *all, struct producer *producer);

/* Frees the producers that lead nowhere any more. */
void producers_sweep(struct producers *all);

/* The rest needs the producer's lock. */

static ALWAYS_INLINE bool producer_fits(const struct producer *producer, uint32_t cells)
{
	return (int32_t)(producer->allowed - producer->sent) > 0 &&
	       producer->tail + cells - producer->head <= producer->cell_count;
}

static ALWAYS_INLINE bool producer_has_room(struct producer *producer, uint32_t cells)
{
	if (likely(producer_fits(producer, cells)))
		return true;

	uint64_t credit = load_acquire(&producer->record->credit);

	producer->head = (uint32_t)(credit >> 32);
	producer->allowed = (uint32_t)credit;
	return producer_fits(producer, cells);
}

/* After finding no room: has the consumer make some. Returns how long there has been none. */
uint64_t producer_wait(struct producer *producer, const struct cq_record *cq, bool will_sleep);

static ALWAYS_INLINE struct cell *producer_next_cell(struct producer *producer)
{
	return &producer->record->cells[producer->tail & (producer->cell_count - 1)];
}

/*
 * Starts taking the lines that the consumer has left, some way ahead. A load that spans several
 * stores waits for all earlier ones, so work that has such loads would wait for each cell's trip.
 */
static ALWAYS_INLINE void producer_prefetch(const struct producer *producer, uint32_t cells)
{
	enum { AHEAD = 8 };

	for (uint32_t at = producer->tail + AHEAD, end = at + cells;
	     at != end && at - producer->head < producer->cell_count; at++)
		prefetch_for_write(
			(uintptr_t)&producer->record->cells[at & (producer->cell_count - 1)]);
}

void producer_notify_if_armed(struct producer *producer, const struct cq_record *cq,
			      bool solicited);

/* After a commit that failed: makes sure that no payload is left where a stamp goes. */
void producer_abandon(struct producer *producer, uint32_t cells);

/* Delivers the next cell, which is filled in. Returns false if the visit was cancelled. */
static ALWAYS_INLINE bool producer_commit(struct producer *producer, const struct visit *visit,
					  const struct cq_record *cq, uint32_t cells,
					  bool solicited)
{
	assert(lock_counts[LOCK_RING] && producer_fits(producer, cells));
	if (unlikely(cq->wants_times))
		ring_times(producer->record,
			   producer->cell_count)[producer->tail & (producer->cell_count - 1)] =
			os_now_ns();
	if (unlikely(!guard_store32(&visit->guard, &producer_next_cell(producer)->stamp,
				    producer->tail + 1))) {
		producer_abandon(producer, cells);
		return false;
	}
	producer->tail += cells;
	producer->sent++;
	producer->blocked_since_ns = 0;
	if (cq->has_channel)
		producer_notify_if_armed(producer, cq, solicited);
	return true;
}
