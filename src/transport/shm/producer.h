/* The producer's side of a lane: this process's way into one CQ of a peer. */
#pragma once

#include "ipc/visit.h"
#include "util/list.h"
#include "util/lock.h"
#include "util/os.h"

struct outlet {
	struct lane_record *record;
	struct peer *peer;
	uint32_t cell_count, cq_serial;

	struct lock lock;	/* for the next six */
	uint32_t tail, sent;	/* in cells, and in messages */
	uint32_t head, allowed; /* the consumer's credit, as last seen */
	uint32_t arming_rung;	/* the CQ's `arming` when we last rang for it */
	uint64_t blocked_since_ns;

	uint32_t references;
	uint64_t offset;
	struct list node;
};

/* Takes a reference, and makes the lane on first use. Returns 0, -EINTR or -ENOMEM. */
int outlet_get(struct visit *visit, struct peer *peer, struct cq_record *cq,
	       struct outlet **result);
void outlet_put(struct outlet *outlet);

/* Frees the outlets that lead nowhere any more. */
void outlet_sweep(void);

/* In the child of a fork. */
void outlet_forget(void);

/* The rest needs the outlet's lock. */

static ALWAYS_INLINE bool outlet_fits(const struct outlet *outlet, uint32_t cells)
{
	return (int32_t)(outlet->allowed - outlet->sent) > 0 &&
	       outlet->tail + cells - outlet->head <= outlet->cell_count;
}

static ALWAYS_INLINE bool outlet_has_room(struct outlet *outlet, uint32_t cells)
{
	if (likely(outlet_fits(outlet, cells)))
		return true;

	uint64_t credit = load_acquire(&outlet->record->credit);

	outlet->head = (uint32_t)(credit >> 32);
	outlet->allowed = (uint32_t)credit;
	return outlet_fits(outlet, cells);
}

/* After finding no room: has the consumer make some. Returns how long there has been none. */
uint64_t outlet_wait(struct outlet *outlet, const struct cq_record *cq, bool will_sleep);

static ALWAYS_INLINE struct cell *outlet_next_cell(struct outlet *outlet)
{
	return &outlet->record->cells[outlet->tail & (outlet->cell_count - 1)];
}

/*
 * Starts taking the lines that the consumer has left, some way ahead. A load that spans several
 * stores waits for all earlier ones, so work that has such loads would wait for each cell's trip.
 */
static ALWAYS_INLINE void outlet_prefetch(const struct outlet *outlet, uint32_t cells)
{
	enum { AHEAD = 8 };

	for (uint32_t at = outlet->tail + AHEAD, end = at + cells;
	     at != end && at - outlet->head < outlet->cell_count; at++)
		prefetch_for_write(
			(uintptr_t)&outlet->record->cells[at & (outlet->cell_count - 1)]);
}

void outlet_ring_if_armed(struct outlet *outlet, const struct cq_record *cq, bool solicited);

/* After a commit that failed: makes sure that no payload is left where a stamp goes. */
void outlet_abandon(struct outlet *outlet, uint32_t cells);

/* Delivers the next cell, which is filled in. Returns false if the visit was cancelled. */
static ALWAYS_INLINE bool outlet_commit(struct outlet *outlet, const struct visit *visit,
					const struct cq_record *cq, uint32_t cells, bool solicited)
{
	if (unlikely(cq->wants_times))
		lane_times(outlet->record,
			   outlet->cell_count)[outlet->tail & (outlet->cell_count - 1)] =
			os_now_ns();
	if (unlikely(!guard_store32(&visit->guard, &outlet_next_cell(outlet)->stamp,
				    outlet->tail + 1))) {
		outlet_abandon(outlet, cells);
		return false;
	}
	outlet->tail += cells;
	outlet->sent++;
	outlet->blocked_since_ns = 0;
	if (cq->has_channel)
		outlet_ring_if_armed(outlet, cq, solicited);
	return true;
}
