#include "proto/rdmap.h"

#include "proto/bytes.h"

enum { TAGGED = 0x80, LAST = 0x40, DDP_VERSION_MASK = 0x03, DDP_VERSION = 0x01 };
enum { RDMAP_VERSION_MASK = 0xc0, RDMAP_VERSION = 0x40, OPCODE_MASK = 0x0f };
enum { QUOTES_LENGTH = 0x8000, QUOTES_DDP = 0x4000, QUOTES_RDMAP = 0x2000 };

static const struct kind {
	uint8_t queue, header_bytes;
	bool has_payload;
} kinds[RDMAP_OPCODES] = {
	[RDMAP_WRITE] = { DDP_TAGGED, DDP_TAGGED_BYTES, true },
	[RDMAP_READ_REQUEST] = { DDP_QUEUE_READ, DDP_UNTAGGED_BYTES + RDMAP_READ_REQUEST_BYTES },
	[RDMAP_READ_RESPONSE] = { DDP_TAGGED, DDP_TAGGED_BYTES, true },
	[RDMAP_SEND] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES, true },
	[RDMAP_SEND_INVALIDATE] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES, true },
	[RDMAP_SEND_SOLICITED] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES, true },
	[RDMAP_SEND_SOLICITED_INVALIDATE] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES, true },
	[RDMAP_TERMINATE] = { DDP_QUEUE_TERMINATE, DDP_UNTAGGED_BYTES + 4, true },
	[RDMAP_IMMEDIATE] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES + 8 },
	[RDMAP_IMMEDIATE_SOLICITED] = { DDP_QUEUE_SEND, DDP_UNTAGGED_BYTES + 8 },
	[RDMAP_ATOMIC_REQUEST] = { DDP_QUEUE_READ, DDP_UNTAGGED_BYTES + 52 },
	[RDMAP_ATOMIC_RESPONSE] = { DDP_QUEUE_ATOMIC_RESPONSE, DDP_UNTAGGED_BYTES + 12 },
};

enum ddp_queue rdmap_queue(enum rdmap_opcode opcode)
{
	return kinds[opcode].queue;
}

static bool invalidates(const struct segment *segment)
{
	return segment->opcode == RDMAP_SEND_INVALIDATE ||
	       segment->opcode == RDMAP_SEND_SOLICITED_INVALIDATE;
}

static void put_tagged(uint8_t **at, struct tagged tagged)
{
	bytes_put(at, 4, tagged.stag);
	bytes_put(at, 8, tagged.offset);
}

static struct tagged take_tagged(const uint8_t **at)
{
	uint32_t stag = bytes_take32(at);

	return (struct tagged){ stag, bytes_take(at, 8) };
}

static void encode_body(const struct segment *segment, uint8_t *at)
{
	switch (segment->opcode) {
	case RDMAP_READ_REQUEST:
		put_tagged(&at, segment->sink);
		bytes_put(&at, 4, segment->read_length);
		put_tagged(&at, segment->source);
		break;
	case RDMAP_TERMINATE:
		bytes_put(&at, 4, segment->terminate);
		break;
	case RDMAP_IMMEDIATE:
	case RDMAP_IMMEDIATE_SOLICITED:
		bytes_put(&at, 8, (uint64_t)be32toh(segment->immediate) << 32);
		break;
	case RDMAP_ATOMIC_REQUEST:
		bytes_put(&at, 4, segment->atomic);
		bytes_put(&at, 4, segment->request_id);
		put_tagged(&at, segment->source);
		bytes_put(&at, 8, segment->swap_add);
		bytes_put(&at, 8, segment->swap_add_mask);
		bytes_put(&at, 8, segment->compare);
		bytes_put(&at, 8, segment->compare_mask);
		break;
	case RDMAP_ATOMIC_RESPONSE:
		bytes_put(&at, 4, segment->request_id);
		bytes_put(&at, 8, segment->original);
		break;
	default:
		break;
	}
}

size_t rdmap_encode(const struct segment *segment, uint8_t header[RDMAP_MAX_HEADER_BYTES])
{
	const struct kind *kind = &kinds[segment->opcode];
	uint8_t *at = header;

	bytes_put(&at, 1,
		  (kind->queue == DDP_TAGGED ? TAGGED : 0U) | (segment->is_last ? LAST : 0U) |
			  DDP_VERSION);
	bytes_put(&at, 1, RDMAP_VERSION | segment->opcode);
	if (kind->queue == DDP_TAGGED) {
		put_tagged(&at, segment->sink);
	} else {
		bytes_put(&at, 4, invalidates(segment) ? segment->immediate : 0);
		bytes_put(&at, 4, kind->queue);
		bytes_put(&at, 4, segment->msn);
		bytes_put(&at, 4, segment->message_offset);
		encode_body(segment, at);
	}
	return kind->header_bytes;
}

static void decode_body(const uint8_t *at, struct segment *segment)
{
	switch (segment->opcode) {
	case RDMAP_READ_REQUEST:
		segment->sink = take_tagged(&at);
		segment->read_length = bytes_take32(&at);
		segment->source = take_tagged(&at);
		break;
	case RDMAP_TERMINATE:
		segment->terminate = bytes_take32(&at);
		break;
	case RDMAP_IMMEDIATE:
	case RDMAP_IMMEDIATE_SOLICITED:
		segment->immediate = htobe32(bytes_take32(&at));
		break;
	case RDMAP_ATOMIC_REQUEST:
		segment->atomic = bytes_take32(&at) & 0xf;
		segment->request_id = bytes_take32(&at);
		segment->source = take_tagged(&at);
		segment->swap_add = bytes_take(&at, 8);
		segment->swap_add_mask = bytes_take(&at, 8);
		segment->compare = bytes_take(&at, 8);
		segment->compare_mask = bytes_take(&at, 8);
		break;
	case RDMAP_ATOMIC_RESPONSE:
		segment->request_id = bytes_take32(&at);
		segment->original = bytes_take(&at, 8);
		break;
	default:
		break;
	}
}

enum terminate_cause rdmap_decode(const uint8_t *bytes, size_t length, struct segment *segment)
{
	if (length < DDP_TAGGED_BYTES)
		return TERMINATE_STREAM;

	bool is_tagged = bytes[0] & TAGGED;
	const uint8_t *at = bytes + 2;

	segment->opcode = bytes[1] & OPCODE_MASK;
	segment->is_last = bytes[0] & LAST;
	if ((bytes[0] & DDP_VERSION_MASK) != DDP_VERSION)
		return is_tagged ? TERMINATE_TAGGED_VERSION : TERMINATE_UNTAGGED_VERSION;
	if ((bytes[1] & RDMAP_VERSION_MASK) != RDMAP_VERSION)
		return TERMINATE_RDMAP_VERSION;
	if (segment->opcode >= RDMAP_OPCODES ||
	    is_tagged != (kinds[segment->opcode].queue == DDP_TAGGED))
		return TERMINATE_OPCODE;

	const struct kind *kind = &kinds[segment->opcode];

	if (length < kind->header_bytes ||
	    (!kind->has_payload && (length > kind->header_bytes || !segment->is_last)))
		return TERMINATE_STREAM;
	segment->payload = bytes + kind->header_bytes;
	segment->length = (uint32_t)(length - kind->header_bytes);
	if (is_tagged) {
		segment->sink = take_tagged(&at);
		return TERMINATE_NONE;
	}

	uint32_t stag = bytes_take32(&at);

	segment->immediate = invalidates(segment) ? stag : 0;
	if (bytes_take32(&at) != kind->queue)
		return TERMINATE_QUEUE;
	segment->msn = bytes_take32(&at);
	segment->message_offset = bytes_take32(&at);
	decode_body(at, segment);
	return TERMINATE_NONE;
}

struct segment rdmap_terminate(enum terminate_cause cause, const uint8_t *culprit, size_t length,
			       uint8_t payload[RDMAP_MAX_TERMINATE_BYTES])
{
	struct segment segment = { .opcode = RDMAP_TERMINATE,
				   .is_last = true,
				   .msn = 1,
				   .terminate = (uint32_t)cause << 16,
				   .payload = payload };
	size_t quoted = length && culprit[0] & TAGGED ? DDP_TAGGED_BYTES : DDP_UNTAGGED_BYTES;

	if (length < quoted)
		return segment;
	segment.terminate |= QUOTES_LENGTH | QUOTES_DDP;
	if (quoted == DDP_UNTAGGED_BYTES && (culprit[1] & OPCODE_MASK) == RDMAP_READ_REQUEST &&
	    length >= quoted + RDMAP_READ_REQUEST_BYTES) {
		segment.terminate |= QUOTES_RDMAP;
		quoted += RDMAP_READ_REQUEST_BYTES;
	}
	bytes_put(&payload, 2, length);
	memcpy(payload, culprit, quoted);
	segment.length = (uint32_t)(2 + quoted);
	return segment;
}
