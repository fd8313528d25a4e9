#include "chance.h"

#include <string.h>

#define STEP 0x9e3779b97f4a7c15ULL

static _Thread_local uint64_t state;

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 32) * STEP;
	value = (value ^ value >> 29) * STEP;
	return value ^ value >> 32;
}

void random_seed(uint64_t seed)
{
	state = mix(seed);
}

uint64_t random_word(void)
{
	return mix(state += STEP);
}

uint32_t random_below(uint32_t end)
{
	return (uint32_t)(random_word() % end);
}

bool one_in(uint32_t count)
{
	return !random_below(count);
}

void pattern_fill(uint8_t *bytes, size_t length, uint64_t seed)
{
	uint64_t word = mix(seed);

	for (; length >= sizeof(word); length -= sizeof(word), bytes += sizeof(word), word += STEP)
		memcpy(bytes, &word, sizeof(word));
	memcpy(bytes, &word, length);
}

void pattern_require(const uint8_t *bytes, size_t length, uint64_t seed, const char *what)
{
	uint64_t word = mix(seed);
	size_t at = 0;

	for (; at + sizeof(word) <= length && !memcmp(bytes + at, &word, sizeof(word));
	     word += STEP)
		at += sizeof(word);
	require(at + sizeof(word) > length && !memcmp(bytes + at, &word, length - at),
		"%s of %zu bytes is wrong at %zu", what, length, at);
}

uint64_t digest(const uint8_t *bytes, size_t length)
{
	uint64_t sum = 0, word;
	size_t at = 0;

	for (; at + sizeof(word) <= length; at += sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		sum = (sum ^ word) * STEP + (sum >> 32);
	}
	word = 0;
	memcpy(&word, bytes + at, length - at);
	return mix(sum ^ word);
}
