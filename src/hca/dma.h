/* Reaching the queues that a program keeps in its own memory. Results are as in mem/reach.h. */
#pragma once

#include "hca/key.h"
#include "hca/passage.h"
#include "mem/reach.h"

int dma_pass_rare(struct passage passage, struct ibv_sge range, void *buffer);

static ALWAYS_INLINE struct ibv_sge dma_range(struct dma_place place, uint64_t offset,
					      uint32_t length)
{
	return (struct ibv_sge){ place.address + offset, length, place.key };
}

/* On a visit to `peer`. The last word of a write lands after the rest. */
static ALWAYS_INLINE int dma_pass(struct visit *visit, struct peer *peer, struct ibv_sge range,
				  void *buffer, bool write)
{
	struct span span;
	char *mapped = key_check(peer->arena, (struct key_use){ 0 }, range, &span)
			       ? NULL
			       : reach_mapped(visit, peer, span);

	if (unlikely(!mapped))
		return dma_pass_rare((struct passage){ visit, peer, write }, range, buffer);
	return write ? reach_write_mapped(visit, mapped, buffer, span)
		     : reach_read_mapped(visit, peer, buffer, mapped, span.length);
}

/* For this process's own memory. Returns false if the program has unmapped it. */
bool dma_read_own(struct session *session, struct ibv_sge range, void *buffer);

/*
 * Does the work on a visit to this process's own arena, again and again until it is neither
 * cancelled nor meets pages that are on the move.
 */
typedef int dma_work(struct visit *visit, struct peer *self, const void *argument);
int dma_work_at_home(struct session *session, dma_work *work, const void *argument);
