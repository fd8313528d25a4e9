/* Big-endian fields, read and written through a cursor. The caller has checked the length. */
#pragma once

#include "util/util.h"

#include <endian.h>

static ALWAYS_INLINE uint64_t bytes_take(const uint8_t **at, size_t count)
{
	uint64_t value = 0;

	memcpy((char *)&value + sizeof(value) - count, *at, count);
	*at += count;
	return be64toh(value);
}

static ALWAYS_INLINE void bytes_put(uint8_t **at, size_t count, uint64_t value)
{
	value = htobe64(value);
	memcpy(*at, (char *)&value + sizeof(value) - count, count);
	*at += count;
}

static ALWAYS_INLINE uint32_t bytes_take32(const uint8_t **at)
{
	return (uint32_t)bytes_take(at, 4);
}

/* Both protocols send their CRC lowest byte first. */
static inline uint32_t bytes_get_crc(const uint8_t *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return le32toh(value);
}

static inline void bytes_set_crc(uint8_t *at, uint32_t crc)
{
	crc = htole32(crc);
	memcpy(at, &crc, sizeof(crc));
}

/* What brings a length to a multiple of four. */
static inline uint32_t bytes_padding(size_t length)
{
	return (uint32_t)-length % 4;
}
