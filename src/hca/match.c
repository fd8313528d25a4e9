#include "hca/match.h"

bool match_layout(struct arena *arena, const struct rq_record *rq, struct rq_layout *layout)
{
	uint64_t block = load_acquire(&rq->block);
	uint64_t slots = 1ULL << rq->log_slots % 32, stride = rq->stride;

	/* A visitor that has been cancelled can see any mixture of old and new. */
	if (!block || stride < sizeof(struct receive_wqe) ||
	    !arena_has(block, slots * (stride + (rq->shared ? sizeof(uint32_t) : 0))))
		return false;
	*layout =
		(struct rq_layout){ arena_at(arena, block), (uint32_t)stride, (uint32_t)slots - 1 };
	return layout->wqes;
}

struct guard match_owner_guard(void)
{
	static const _Atomic uint64_t always;
	static THREAD_LOCAL uint64_t unused_descriptor;

	return (struct guard){ &always, 0, &unused_descriptor };
}

enum match_result match_claim(const struct guard *guard, struct rq_record *rq,
			      const struct rq_layout *layout, struct qp_record *qp, uint64_t posted,
			      uint32_t *number)
{
	for (;;) {
		uint64_t position = load_acquire(&rq->taken), expected = position;

		if ((int64_t)(posted - position) <= 0)
			return MATCH_EMPTY;
		*number = load_relaxed(rq_ring_entry(layout, position)) & layout->mask;
		if (!guard_store32(guard, &qp->holding, *number))
			return MATCH_CANCELLED;

		enum guard_result claimed =
			guard_cas64(guard, &rq_wqe(layout, *number)->claim, &expected,
				    claim_by(load_relaxed(&qp->qpn)));

		if (claimed == GUARD_CANCELLED)
			return MATCH_CANCELLED;
		/*
		 * Whoever sees the WQE claimed moves the queue on, so nobody waits for the winner.
		 */
		expected = position;
		guard_cas64(guard, &rq->taken, &expected, position + 1);
		if (claimed == GUARD_DONE)
			return MATCH_TAKEN;
	}
}

bool match_limit_reached(const struct guard *guard, struct rq_record *rq)
{
	uint64_t limit = load_relaxed(&rq->limit);

	if (!limit)
		return false;

	uint64_t taken = load_acquire(&rq->taken);

	return load_acquire(&rq->posted) - taken < limit &&
	       guard_cas64(guard, &rq->limit, &limit, 0) == GUARD_DONE;
}

void match_slice(const struct scatter_list *list, uint32_t offset, uint32_t length,
		 struct scatter_list *part)
{
	part->count = 0;
	for (uint32_t i = 0; length && i < list->count; i++) {
		struct span span = list->spans[i];

		if (offset >= span.length) {
			offset -= span.length;
			continue;
		}
		span.address += offset;
		span.length = (uint32_t)min_u64(span.length - offset, length);
		part->spans[part->count++] = span;
		length -= span.length;
		offset = 0;
	}
}
