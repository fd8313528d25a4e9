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

/* Reads every byte, a cache line at a time. Returns whether they are right. */
static inline int stream_check(const uint64_t *message, size_t bytes)
{
	typedef uint64_t two_words __attribute__((vector_size(16)));
	const two_words *line = (const two_words *)message, *end = line + bytes / sizeof(*line);
	uint64_t words = bytes / sizeof(*message);
	two_words sum = { 0 };

	for (; line < end; line += 4)
		sum += (line[0] + line[1]) + (line[2] + line[3]);
	return sum[0] + sum[1] == words * (words - 1) / 2;
}
