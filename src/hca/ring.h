/* The consumer's side of a CQ's lanes. Callers hold the CQ's lock. */
#pragma once

#include "hca/cq.h"

static ALWAYS_INLINE bool lanes_exist(const struct cq *cq)
{
	return cq->lane_count || unlikely(load_relaxed(&cq->record->new_lanes));
}

/* Polls straight from the lanes, which is right only while the ring is empty. */
int lanes_poll(struct cq *cq, int max, struct ibv_wc *wc);

/* Moves all that has arrived into the ring, and tells the producers how much room is left. */
void lanes_drain(struct cq *cq);

/*
 * Discards what has arrived for one queue pair. It leaves the other messages in their lanes, since
 * a program that is tearing down may have freed their buffers too.
 */
void lanes_discard(struct cq *cq, uint32_t qp_index);

/* Drains, and frees the lanes of members that have left. */
void lanes_drop_departed(struct cq *cq);

/* For a CQ that no queue pair uses. */
void lanes_drop_all(struct cq *cq);
