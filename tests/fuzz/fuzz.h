/* A fuzz target. libFuzzer calls it, or else seeded.c does. It aborts on a finding. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Pieces that make random input more likely to mean something. NULL ends the list. */
extern const char *const fuzz_words[];

static inline void require(int condition)
{
	if (!condition)
		abort();
}

struct input {
	const uint8_t *data;
	size_t size;
};

/* Gives 0 once the input has run out. */
static inline uint8_t take(struct input *input)
{
	if (!input->size)
		return 0;
	input->size--;
	return *input->data++;
}
