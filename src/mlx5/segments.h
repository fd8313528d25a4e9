/* Reading the segments of a WQE one after another. */
#pragma once

#include "proto/mlx5_queues.h"
#include "util/reason.h"

#include <infiniband/verbs.h>

#define WQE_SEGMENTS_MASK 0x3f

/* A copy of one, since the program can change its ring at any time. */
struct wqe {
	uint32_t length;
	union {
		struct control_segment control;
		uint8_t bytes[MAX_WQE_BYTES + SEGMENT_BYTES];
	} __attribute__((aligned(SEGMENT_BYTES)));
};

struct segments {
	const struct wqe *wqe;
	uint32_t used; /* in bytes */
};

/* What hardware says of any malformed WQE. */
#define malformed(...) refuse(IBV_WC_LOC_QP_OP_ERR, __VA_ARGS__)

/* Steps over the next `bytes`, and their padding. Returns NULL, with the reason, past the end. */
static ALWAYS_INLINE const uint8_t *segments_take(struct segments *segments, uint64_t bytes,
						  const char *what)
{
	const uint8_t *start = segments->wqe->bytes + segments->used;
	uint64_t end = segments->used + align_up(bytes, SEGMENT_BYTES);

	if (unlikely(end > segments->wqe->length))
		return refuse(NULL, "ctrl.ds is %u, and the %s needs it to be at least %" PRIu64,
			      segments->wqe->length / SEGMENT_BYTES, what, end / SEGMENT_BYTES);
	segments->used = (uint32_t)end;
	return start;
}

/* A length of 0 stands for the longest. */
static ALWAYS_INLINE struct ibv_sge segment_buffer(const uint8_t *at)
{
	struct data_segment segment;

	memcpy(&segment, at, sizeof(segment));
	return (struct ibv_sge){ be64toh(segment.address), be32toh(segment.length) ?: 1U << 31,
				 be32toh(segment.key) };
}
