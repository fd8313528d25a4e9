/* The consumer's side of a CQ's completion rings. Callers hold the CQ's lock. */
#pragma once

#include "hca/cq.h"

static ALWAYS_INLINE bool rings_exist(const struct cq *cq)
{
	return cq->ring_count || unlikely(load_relaxed(&cq->record->new_rings));
}

/* Polls straight from the rings, which is right only while the private queue is empty. */
int rings_poll(struct cq *cq, int max, struct ibv_wc *wc);

/*
 * Moves all that has arrived into the private queue, and tells the producers how much room is left.
 */
void rings_drain(struct cq *cq);

/* How many messages have arrived, and are not yet in the private queue. */
uint32_t rings_count(struct cq *cq);

/*
 * Discards what has arrived for one queue pair. It leaves the other messages in their completion
 * rings, since a program that is tearing down may have freed their buffers too.
 */
void rings_discard(struct cq *cq, uint32_t qp_index);

/* Drains, and frees the completion rings of members that have left. */
void rings_drop_departed(struct cq *cq);

/* For a CQ that no queue pair uses. */
void rings_drop_all(struct cq *cq);
