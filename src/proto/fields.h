/* Big-endian bit fields, named by their place. The caller has checked the length. */
#pragma once

#include "proto/bytes.h"

/* So many `bits` from bit number `start`, within eight bytes. */
#define FIELD(start, bits) ((start) << 8 | (bits))

static ALWAYS_INLINE uint64_t field_max(uint32_t field)
{
	return UINT64_MAX >> (64 - (field & 0xff));
}

static ALWAYS_INLINE size_t field_bytes(uint32_t field)
{
	return ((field >> 8) % 8 + (field & 0xff) + 7) / 8;
}

static ALWAYS_INLINE uint32_t field_shift(uint32_t field)
{
	return -((field >> 8) + (field & 0xff)) % 8;
}

static ALWAYS_INLINE uint64_t field_get64(const uint8_t *data, uint32_t field)
{
	const uint8_t *at = data + (field >> 8) / 8;

	return bytes_take(&at, field_bytes(field)) >> field_shift(field) & field_max(field);
}

static ALWAYS_INLINE uint32_t field_get(const uint8_t *data, uint32_t field)
{
	return (uint32_t)field_get64(data, field);
}

static ALWAYS_INLINE void field_put(uint8_t *data, uint32_t field, uint64_t value)
{
	uint8_t *to = data + (field >> 8) / 8;
	const uint8_t *from = to;
	uint64_t mask = field_max(field) << field_shift(field);

	bytes_put(&to, field_bytes(field),
		  (bytes_take(&from, field_bytes(field)) & ~mask) |
			  (value << field_shift(field) & mask));
}

/* For a counter, which stops at its largest value. */
static inline void field_put_count(uint8_t *data, uint32_t field, uint64_t count)
{
	field_put(data, field, min_u64(count, field_max(field)));
}

static inline void field_copy(uint8_t *to, const uint8_t *from, uint32_t field)
{
	field_put(to, field, field_get64(from, field));
}
