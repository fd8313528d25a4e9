/*
 * Which receive a message takes, and where its bytes go, by the records of the queue pair that
 * responds. A peer does this on a visit, and the owner for what it receives itself.
 */
#pragma once

#include "hca/key.h"

#define RECEIVE_ACCESS (ACCESS_AS_LKEY | IBV_ACCESS_LOCAL_WRITE)
#define ATOMIC_BYTES 8
#define MAX_MESSAGE_BYTES (1U << 31)

struct rq_layout {
	char *wqes;
	uint32_t stride, mask;
};

static ALWAYS_INLINE struct receive_wqe *rq_wqe(const struct rq_layout *layout, uint32_t number)
{
	return (struct receive_wqe *)(layout->wqes +
				      (size_t)(number & layout->mask) * layout->stride);
}

static inline _Atomic uint32_t *rq_ring_entry(const struct rq_layout *layout, uint64_t position)
{
	char *ring = layout->wqes + ((size_t)layout->mask + 1) * layout->stride;

	return (_Atomic uint32_t *)ring + (position & layout->mask);
}

/* Finds a queue's WQEs. Returns false while the owner is moving them. */
bool match_layout(struct arena *arena, const struct rq_record *rq, struct rq_layout *layout);

/* The owner is no visitor: nobody cancels what it does to its own records. */
struct guard match_owner_guard(void);

enum match_result { MATCH_TAKEN, MATCH_EMPTY, MATCH_CANCELLED };

/*
 * Claims for `qp` the oldest WQE of a shared queue, if it is among the first `posted`. The queue
 * pair's `holding` names the WQE before the claim is made, so its owner can always flush it.
 */
enum match_result match_claim(const struct guard *guard, struct rq_record *rq,
			      const struct rq_layout *layout, struct qp_record *qp, uint64_t posted,
			      uint32_t *number);

/* A guess at the WQE that the next claim will want. */
static inline struct receive_wqe *match_next_wqe(const struct rq_record *rq,
						 const struct rq_layout *layout)
{
	return rq_wqe(layout, load_relaxed(rq_ring_entry(layout, load_relaxed(&rq->taken))));
}

/* Whether this call found that a shared queue has fallen below its limit. True only once. */
bool match_limit_reached(const struct guard *guard, struct rq_record *rq);

struct scatter_list {
	uint32_t count;
	struct span spans[MAX_SGE];
};

/* Gives a part of the bytes that `list` covers. */
void match_slice(const struct scatter_list *list, uint32_t offset, uint32_t length,
		 struct scatter_list *part);

/* `list` may be NULL. Returns how many pieces it has. */
static inline uint32_t match_iovecs(const struct scatter_list *list, struct iovec pieces[MAX_SGE])
{
	uint32_t count = list ? list->count : 0;

	for (uint32_t i = 0; i < count; i++)
		pieces[i] = span_iovec(list->spans[i]);
	return count;
}

static ALWAYS_INLINE void match_copy_in(const struct scatter_list *list, const uint8_t *from)
{
	for (uint32_t i = 0; i < list->count; from += list->spans[i++].length)
		copy_small(to_pointer(list->spans[i].address), from, list->spans[i].length);
}

/* Lists where `length` bytes go in a receive. The last span is cut to fit. */
static ALWAYS_INLINE enum qp_error match_scatter_sges(struct arena *arena, struct key_use use,
						      const struct ibv_sge *sges, uint64_t num_sge,
						      uint32_t length, struct scatter_list *list)
{
	uint32_t left = length;

	use.access = RECEIVE_ACCESS;
	list->count = 0;
	for (uint32_t i = 0; left && i < num_sge; i++) {
		struct ibv_sge sge = sges[i];

		sge.length = (uint32_t)min_u64(sge.length, left);
		if (!sge.length)
			continue;

		enum key_verdict verdict =
			key_resolve(arena, use, sge, &list->spans[list->count++]);

		if (unlikely(verdict)) {
			key_explain(arena, verdict, use, sge, "the receive's lkey");
			return refuse_as(QP_ERROR_RECEIVE_PROTECTION);
		}
		left -= sge.length;
	}
	if (unlikely(left))
		return refuse(QP_ERROR_RECEIVE_LENGTH, "a message of %u bytes met a receive of %u",
			      length, length - left);
	return QP_ERROR_NONE;
}

static ALWAYS_INLINE enum qp_error match_scatter(struct arena *arena, struct key_use use,
						 const struct receive_wqe *wqe, uint32_t max_sge,
						 uint32_t length, struct scatter_list *list)
{
	return match_scatter_sges(arena, use, wqe->sges, min_u64(wqe->num_sge, max_sge), length,
				  list);
}
