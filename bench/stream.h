/* What stream.c and mpi_stream.c do alike. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* How many receives are posted at a time, each with a buffer of its own. */
#define STREAM_WINDOW 4

static inline void stream_fill(uint64_t *message, size_t bytes)
{
	for (size_t i = 0; i < bytes / sizeof(*message); i++)
		message[i] = i;
}

/* Reads every byte, of which there are a multiple of 32. Returns whether they are right. */
static inline int stream_check(const uint64_t *message, size_t bytes)
{
	uint64_t words = bytes / sizeof(*message), sums[4] = { 0 };

	for (size_t i = 0; i < words; i += 4)
		for (size_t lane = 0; lane < 4; lane++)
			sums[lane] += message[i + lane];
	return sums[0] + sums[1] + sums[2] + sums[3] == words * (words - 1) / 2;
}
