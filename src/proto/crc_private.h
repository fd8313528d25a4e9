/* For crc.c: the polynomials, and routines for the CPUs that can do better than ISA-L's. */
#pragma once

#include "proto/crc.h"

/* The polynomials, with x^0 in the top bit. */
#define IEEE 0xedb88320U
#define CASTAGNOLI 0x82f63b78U
#define T10 0x8bb7U /* with x^0 in the bottom bit */
#define ONE 0x80000000U

static inline uint32_t times_x(uint32_t value, uint32_t polynomial)
{
	return value >> 1 ^ (value & 1 ? polynomial : 0);
}

static inline uint16_t t10_times_x(uint16_t value)
{
	return (uint16_t)((unsigned)value << 1 ^ (value & 0x8000 ? T10 : 0));
}

typedef uint32_t ieee_routine(uint32_t crc, const void *data, uint64_t length);
typedef uint16_t t10_routine(uint16_t crc, const void *data, uint64_t length);

/* Returns false, having done nothing, for a length that it does not serve. */
typedef bool t10_each_routine(uint16_t seed, const struct crc_blocks *blocks, uint16_t *crcs);

struct crc_routines {
	ieee_routine *ieee;
	t10_routine *t10;
	t10_each_routine *t10_each; /* may be NULL */
};

/* Call it once. The routines that it is given go on to serve the lengths that its own leave. */
void crc_vector_improve(struct crc_routines *routines);
