/* The Internet checksum (RFC 1071). Sums and results are in the byte order of the data. */
#pragma once

#include "util/util.h"

#include <endian.h>

uint64_t checksum_lines(const uint8_t *at, size_t count);

/* Every piece but the last has an even length. */
static ALWAYS_INLINE uint64_t checksum_add(uint64_t sum, const void *data, size_t length)
{
	const uint8_t *at = data;
	uint64_t word;

	if (length >= CACHE_LINE) {
		sum += checksum_lines(at, length / CACHE_LINE);
		at += align_down(length, CACHE_LINE);
		length %= CACHE_LINE;
	}
	for (; length >= sizeof(word); length -= sizeof(word), at += sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		sum += (word >> 32) + (uint32_t)word;
	}
	for (uint16_t half; length >= sizeof(half); length -= sizeof(half), at += sizeof(half)) {
		memcpy(&half, at, sizeof(half));
		sum += half;
	}
	return length ? sum + htole16(*at) : sum;
}

/* The same while it copies, in about the time of the copy alone. */
uint64_t checksum_copy(uint64_t sum, uint8_t *to, const uint8_t *from, size_t length);

/* The sum in 16 bits, not yet inverted. It is 0xffff for data that has its right checksum. */
static inline uint16_t checksum_fold(uint64_t sum)
{
	uint32_t half = (uint32_t)((sum + (sum >> 32 | sum << 32)) >> 32);

	return (uint16_t)((half + (half >> 16 | half << 16)) >> 16);
}

static ALWAYS_INLINE uint16_t checksum_of(uint64_t sum, const void *data, size_t length)
{
	return (uint16_t)~checksum_fold(checksum_add(sum, data, length));
}
