/* The fields of a script's commands, and the damage that a target may do to them. */
#pragma once

#include "fuzz.h"
#include "proto/fields.h"

struct setting {
	uint32_t field;
	uint64_t value;
	unsigned number_of; /* the step whose object stands in place of the value */
};

#define SET(bit, bits, value)           \
	{                               \
		FIELD(bit, bits), value \
	}
#define NAME(bit, bits, step)             \
	{                                 \
		FIELD(bit, bits), 0, step \
	}

/* A choice below this leaves the bytes as they are. */
#define DAMAGES 0xe0

static inline void damage(struct input *input, uint8_t choice, uint8_t *bytes, size_t length)
{
	for (unsigned changes = choice < DAMAGES ? 0 : choice % 8; changes; changes--) {
		size_t at = (size_t)take(input) << 8;

		at = (at | take(input)) % length;
		bytes[at] ^= choice & 8 ? take(input) : (uint8_t)(1 << take(input) % 8);
	}
}
