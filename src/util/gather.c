#include "util/gather.h"

static uint8_t *_Atomic spare_stage;

void gather_clear(struct gather *gather)
{
	if (gather->stage)
		free(atomic_exchange(&spare_stage, gather->stage));
	gather_init(gather);
}

static bool has_stage(struct gather *gather)
{
	if (!gather->stage)
		gather->stage = atomic_exchange(&spare_stage, NULL);
	if (!gather->stage)
		gather->stage = aligned_alloc(CACHE_LINE, GATHER_STAGE_BYTES);
	return gather->stage;
}

const void *gather_add(struct gather *gather, struct iovec piece, uint32_t payload_bytes,
		       bool may_change)
{
	if (payload_bytes <= GATHER_COPY_UP_TO) {
		uint8_t *copy = gather_reserve(gather, piece.iov_len);

		copy_small(copy, piece.iov_base, piece.iov_len);
		return copy;
	}
	if (may_change && has_stage(gather)) {
		piece.iov_base =
			memcpy(gather->stage + gather->staged, piece.iov_base, piece.iov_len);
		gather->staged += (uint32_t)piece.iov_len;
	}
	gather->parts[gather->count++] = piece;
	gather->may_extend = false;
	gather->borrows = true;
	return piece.iov_base;
}
