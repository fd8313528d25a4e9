/*
 * T10-DIF (SBC-4 4.22), and a CRC after each block. A signature key's addresses count the bytes on
 * the wire. What is read through it goes from memory's form to the wire's, and what is written goes
 * the other way.
 */
#pragma once

#include "hca/passage.h"

#define SIGNATURE_MAX_BLOCK_BYTES 4160
#define SIGNATURE_FIELD_BITS 3
#define SIGNATURE_ALL_FIELDS ((1U << SIGNATURE_FIELD_BITS) - 1)

/* A block that has failed its check. */
struct signature_error {
	uint32_t key, field, expected, actual;
	uint64_t offset;
	bool is_in_memory, is_crc32;
};

/* The bytes that one block takes on the wire, and among the key's ranges. */
static inline uint32_t signature_wire_stride(const struct key_layout *layout)
{
	return layout->block_bytes + layout->wire.bytes;
}

static inline uint32_t signature_memory_stride(const struct key_layout *layout)
{
	return layout->block_bytes + (layout->protection.end ? 0 : layout->memory.bytes);
}

/* The fields that both sides define alike. */
uint32_t signature_common_fields(const struct key_layout *layout);

/* A block that fails its check is passed on all the same, and noted in the layout. */
int signature_pass(struct passage passage, struct key_layout *layout, uint32_t count,
		   uint64_t offset, uint32_t length, uint8_t *buffer);
