/*
 * An iovec array for one system call, of short pieces that are copied and long ones that are not.
 */
#pragma once

#include "util/util.h"

#include <sys/uio.h>

#define GATHER_PARTS 192
#define GATHER_BYTES 6144

/* Up to here a copy costs less than a part of its own. */
#define GATHER_COPY_UP_TO 256

/* For copies of long payloads. Small enough to be still in the cache when the kernel reads it. */
#define GATHER_STAGE_BYTES (128 << 10)

struct gather {
	uint32_t count, used;
	bool may_extend; /* the last part */
	bool borrows;	 /* a part is the caller's memory */
	uint32_t staged;
	uint8_t *stage;
	struct iovec parts[GATHER_PARTS];
	uint8_t bytes[GATHER_BYTES];
};

static inline void gather_init(struct gather *gather)
{
	gather->count = gather->used = gather->staged = 0;
	gather->may_extend = gather->borrows = false;
	gather->stage = NULL;
}

/* Empties it. This must follow if it `borrows`. */
void gather_clear(struct gather *gather);

/* Whether it takes a payload in `pieces` parts, between copied ends of `end_bytes` together. */
static inline bool gather_has_room(const struct gather *gather, uint32_t end_bytes,
				   uint32_t payload_bytes, uint32_t pieces)
{
	return gather->count + pieces + 2 <= GATHER_PARTS &&
	       gather->staged + payload_bytes <= GATHER_STAGE_BYTES &&
	       gather->used + end_bytes + (payload_bytes > GATHER_COPY_UP_TO ? 0 : payload_bytes) <=
		       GATHER_BYTES;
}

/* Appends bytes for the caller to fill in. */
static inline uint8_t *gather_reserve(struct gather *gather, size_t length)
{
	uint8_t *at = gather->bytes + gather->used;

	if (!gather->may_extend)
		gather->parts[gather->count++] = (struct iovec){ at, 0 };
	gather->may_extend = true;
	gather->parts[gather->count - 1].iov_len += length;
	gather->used += (uint32_t)length;
	return at;
}

/*
 * Appends one piece of a payload of `payload_bytes`, and returns where the kernel will read it.
 * With `may_change` that is always a copy, so that a CRC of it holds.
 */
const void *gather_add(struct gather *gather, struct iovec piece, uint32_t payload_bytes,
		       bool may_change);
