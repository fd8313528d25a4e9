/*
 * CRC-32 for RoCE, CRC32c for iWARP, and T10-DIF's guard. Pass 0, or the CRC of the bytes that come
 * before.
 */
#pragma once

#include "util/util.h"

/* Loads ISA-L, once, and returns whether the host has it. Without it a table does the work. */
bool crc_accelerate(void);

uint32_t crc32_ieee(uint32_t crc, const void *data, size_t length);
uint32_t crc32_castagnoli(uint32_t crc, const void *data, size_t length);
uint16_t crc16_t10(uint16_t crc, const void *data, size_t length);

/* Blocks of one length, whose starts are `stride` apart. */
struct crc_blocks {
	const uint8_t *data;
	uint32_t length, stride, count;
};

void crc16_t10_each(uint16_t seed, const struct crc_blocks *blocks, uint16_t *crcs);

/*
 * Two messages of one length have CRC-32s that differ by `difference`. Returns what to add to the
 * four bytes that start `distance` from the end of one, lowest byte first, to make the CRCs equal.
 */
uint32_t crc32_trace_back(uint32_t difference, uint32_t distance);
