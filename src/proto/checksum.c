#include "proto/checksum.h"

/* The destination is usually in another core's cache. */
#define COPY_AHEAD 1024

typedef uint64_t pair __attribute__((vector_size(16)));

/*
 * The sum of whole words may wrap, but that of their upper halves tells what the lower ones gave.
 */
static ALWAYS_INLINE uint64_t add_lines(const uint8_t *at, size_t count, uint8_t *copy, bool copies)
{
	pair whole = { 0 }, upper = { 0 };

	for (; count--; at += CACHE_LINE) {
		pair a, b, c, d;

		memcpy(&a, at, sizeof(a));
		memcpy(&b, at + sizeof(a), sizeof(b));
		memcpy(&c, at + 2 * sizeof(a), sizeof(c));
		memcpy(&d, at + 3 * sizeof(a), sizeof(d));
		if (copies) {
			prefetch_for_write((uintptr_t)copy + COPY_AHEAD);
			copy = mempcpy(mempcpy(copy, &a, sizeof(a)), &b, sizeof(b));
			copy = mempcpy(mempcpy(copy, &c, sizeof(c)), &d, sizeof(d));
		}
		whole += a + b + c + d;
		upper += (a >> 32) + (b >> 32) + (c >> 32) + (d >> 32);
	}
	whole += upper - (upper << 32);
	return whole[0] + whole[1];
}

uint64_t checksum_lines(const uint8_t *at, size_t count)
{
	return add_lines(at, count, NULL, false);
}

uint64_t checksum_copy(uint64_t sum, uint8_t *to, const uint8_t *from, size_t length)
{
	size_t whole = align_down(length, CACHE_LINE);

	sum += add_lines(from, length / CACHE_LINE, to, true);
	return checksum_add(sum, memcpy(to + whole, from + whole, length - whole), length - whole);
}
