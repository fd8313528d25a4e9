/* Memory that a key names, and the way to it where it is mapped. Results are as in reach.h. */
#pragma once

#include "ipc/visit.h"
#include "util/range_set.h"

/* A visit can be cancelled only between calls, so callers keep each to this size. */
#define REACH_MAX_BYTES MIB

/* Memory that has passed its key check. */
struct span {
	uint64_t address;
	uint32_t length;
	uint32_t extent;
};

/* Such a span is no memory: `extent` is its key, and `address` is the key's. See hca/indirect.h. */
static ALWAYS_INLINE bool span_is_indirect(struct span span)
{
	return unlikely(span.extent >= EXTENT_ID_END);
}

static inline struct iovec span_iovec(struct span span)
{
	return (struct iovec){ to_pointer(span.address), span.length };
}

static inline struct range span_range(struct span span)
{
	return (struct range){ span.address, span.address + span.length };
}

static inline bool reach_is_frozen(const struct arena_header *header, struct span span)
{
	return span.address < load_acquire(&header->frozen_end) &&
	       span.address + span.length > load_acquire(&header->frozen_start);
}

/* The extent that has the whole span, or NULL. */
static ALWAYS_INLINE const struct extent_record *reach_extent(const struct peer *peer,
							      struct span span)
{
	const struct extent_record *extent =
		&peer->arena->header->extents[span.extent % MAX_EXTENTS];

	return span.extent && load_acquire(&extent->id) == span.extent &&
			       span.address >= load_relaxed(&extent->start) &&
			       span.address + span.length <= load_relaxed(&extent->end)
		       ? extent
		       : NULL;
}

/* Returns where the whole span is mapped here, or NULL. */
static ALWAYS_INLINE char *reach_mapped(const struct visit *visit, struct peer *peer,
					struct span span)
{
	if (unlikely(!visit->may_map))
		return NULL;
	if (peer->is_self)
		return to_pointer(span.address);
	if (!reach_extent(peer, span))
		return NULL;

	const struct peer_mapping *mapping = &peer->mappings[span.extent % MAX_EXTENTS];
	uint64_t delta = likely(load_acquire(&mapping->extent_id) == span.extent)
				 ? load_relaxed(&mapping->delta)
				 : peer_map_extent(peer, span.extent);

	return delta ? to_pointer(span.address + delta - 1) : NULL;
}

/* Programs poll on the end of a message: its last aligned word, or else its last byte. */
static inline uint32_t reach_tail_bytes(struct span span)
{
	return span.length >= 8 && (span.address + span.length) % 8 == 0 ? 8 : 1;
}

/* Writes a span that is mapped at `to`, and its tail last. */
static ALWAYS_INLINE int reach_write_mapped(const struct visit *visit, char *to, const char *from,
					    struct span span)
{
	uint32_t tail = reach_tail_bytes(span), body = span.length - tail;
	uint64_t word;

	if (body && !guard_copy(&visit->guard, to, from, body))
		return -EINTR;
	if (tail == 1)
		return guard_store8(&visit->guard, to + body, (uint8_t)from[body]) ? 0 : -EINTR;
	memcpy(&word, from + body, sizeof(word));
	return guard_store64(&visit->guard, to + body, word) ? 0 : -EINTR;
}

static ALWAYS_INLINE int reach_read_mapped(const struct visit *visit, const struct peer *peer,
					   char *to, const char *from, uint32_t length)
{
	if (!guard_copy(&visit->guard, to, from, length))
		return -EINTR;
	/* The pages of a member that has left are given back, and then read as zeros. */
	atomic_thread_fence(memory_order_acquire);
	return peer_is_present(peer) ? 0 : -ESRCH;
}

/* An atomic works on its span, which has 8 bytes or 4. Without masks, the last two are 0. */
struct atomic_request {
	bool is_add;
	uint64_t compare_add, swap;
	uint64_t
		unused_bits; /* that are not compared, or that an addition carries nothing out of */
	uint64_t kept_bits;  /* that a swap leaves as they are */
};

static inline uint64_t atomic_result(const struct atomic_request *request, uint64_t original)
{
	uint64_t unused = request->unused_bits, operand = request->compare_add;

	if (request->is_add)
		return ((original & ~unused) + (operand & ~unused)) ^
		       ((original ^ operand) & unused);
	if ((original ^ operand) & ~unused)
		return original;
	return (original & request->kept_bits) | (request->swap & ~request->kept_bits);
}
