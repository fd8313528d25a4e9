/* DDP segments (RFC 5041) with the headers of RDMAP (RFC 5040) and its extensions (RFC 7306). */
#pragma once

#include "util/util.h"

#define DDP_TAGGED_BYTES 14
#define DDP_UNTAGGED_BYTES 18
#define RDMAP_READ_REQUEST_BYTES 28
#define RDMAP_MAX_HEADER_BYTES (DDP_UNTAGGED_BYTES + 52)

enum rdmap_opcode {
	RDMAP_WRITE,
	RDMAP_READ_REQUEST,
	RDMAP_READ_RESPONSE,
	RDMAP_SEND,
	RDMAP_SEND_INVALIDATE,
	RDMAP_SEND_SOLICITED,
	RDMAP_SEND_SOLICITED_INVALIDATE,
	RDMAP_TERMINATE,
	RDMAP_IMMEDIATE,
	RDMAP_IMMEDIATE_SOLICITED,
	RDMAP_ATOMIC_REQUEST,
	RDMAP_ATOMIC_RESPONSE,
	RDMAP_OPCODES
};

enum ddp_queue {
	DDP_QUEUE_SEND,
	DDP_QUEUE_READ,
	DDP_QUEUE_TERMINATE,
	DDP_QUEUE_ATOMIC_RESPONSE,
	DDP_QUEUES,
	DDP_TAGGED = DDP_QUEUES
};

enum rdmap_atomic { RDMAP_FETCH_ADD = 0, RDMAP_COMPARE_SWAP = 2 };

/* Why a stream ends: the layer, the type of error and its code, as a terminate has them. */
enum terminate_cause {
	TERMINATE_NONE = -1,
	TERMINATE_LOCAL = 0x0000,
	TERMINATE_INVALID_STAG = 0x0100,
	TERMINATE_BOUNDS = 0x0101,
	TERMINATE_ACCESS_RIGHTS = 0x0102,
	TERMINATE_FOREIGN_STAG = 0x0103,
	TERMINATE_CANNOT_INVALIDATE = 0x0109,
	TERMINATE_RDMAP_VERSION = 0x0205,
	TERMINATE_OPCODE = 0x0206,
	TERMINATE_STREAM = 0x0207,
	TERMINATE_DDP_LOCAL = 0x1000,
	TERMINATE_TAGGED_STAG = 0x1100,
	TERMINATE_TAGGED_BOUNDS = 0x1101,
	TERMINATE_TAGGED_FOREIGN = 0x1102,
	TERMINATE_TAGGED_VERSION = 0x1104,
	TERMINATE_QUEUE = 0x1201,
	TERMINATE_NO_BUFFER = 0x1202,
	TERMINATE_MSN = 0x1203,
	TERMINATE_OFFSET = 0x1204,
	TERMINATE_TOO_LONG = 0x1205,
	TERMINATE_UNTAGGED_VERSION = 0x1206,
	TERMINATE_CRC = 0x2002,
};

/* Memory as the wire names it. */
struct tagged {
	uint32_t stag;
	uint64_t offset;
};

/* The fields that the opcode does not have are ignored, or left as they were. */
struct segment {
	uint8_t opcode;
	bool is_last;
	struct tagged sink; /* of a tagged segment, or that a read request asks for */
	uint32_t msn, message_offset;
	uint32_t immediate; /* in network order; or, in host order, the STag to invalidate */

	struct tagged source; /* of a read or an atomic */
	uint32_t read_length;
	uint32_t atomic, request_id;
	uint64_t swap_add, swap_add_mask, compare, compare_mask, original;
	uint32_t terminate; /* enum terminate_cause, above the flags for the headers that follow */

	uint32_t length;
	const uint8_t *payload;
};

enum ddp_queue rdmap_queue(enum rdmap_opcode opcode);

/* Returns the length of the headers, which the payload follows. */
size_t rdmap_encode(const struct segment *segment, uint8_t header[RDMAP_MAX_HEADER_BYTES]);

/* Takes a ULPDU. Returns TERMINATE_NONE, or what is wrong with it. */
enum terminate_cause rdmap_decode(const uint8_t *bytes, size_t length, struct segment *segment);

#define RDMAP_MAX_TERMINATE_BYTES (2 + DDP_UNTAGGED_BYTES + RDMAP_READ_REQUEST_BYTES)

/* Makes a terminate, which quotes the headers of the ULPDU at fault if `length` is not 0. */
struct segment rdmap_terminate(enum terminate_cause cause, const uint8_t *culprit, size_t length,
			       uint8_t payload[RDMAP_MAX_TERMINATE_BYTES]);

static inline enum terminate_cause rdmap_terminate_cause(const struct segment *segment)
{
	return (enum terminate_cause)(segment->terminate >> 16);
}
