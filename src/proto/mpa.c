#include "proto/mpa.h"

#include "proto/bytes.h"
#include "proto/crc.h"

#define KEY_BYTES 16
#define ENHANCED_BYTES 4

enum { MARKERS = 0x80, CRC = 0x40, REJECT = 0x20, ENHANCED = 0x10 };

/* The enhanced word: two flags above the IRD, and two above the ORD. */
#define PEER_TO_PEER 0x80000000U
#define READY_SEND 0x40000000U
#define READY_WRITE 0x8000U
#define READY_READ 0x4000U
#define DEPTH_MASK 0x3fffU

#define MIN_ULPDU 128
#define MAX_ULPDU 64768

static const char *key(bool is_reply)
{
	return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

size_t mpa_start_encode(const struct mpa_start *start, uint8_t frame[MPA_MAX_START_BYTES])
{
	uint8_t *at = frame + KEY_BYTES;

	memcpy(frame, key(start->is_reply), KEY_BYTES);
	bytes_put(&at, 1,
		  (start->wants_markers ? MARKERS : 0U) | (start->wants_crc ? CRC : 0U) |
			  (start->rejects ? REJECT : 0U) | (start->is_enhanced ? ENHANCED : 0U));
	bytes_put(&at, 1, start->revision);
	bytes_put(&at, 2, start->private_bytes + (start->is_enhanced ? ENHANCED_BYTES : 0U));
	if (start->is_enhanced)
		bytes_put(&at, ENHANCED_BYTES,
			  (start->ird & DEPTH_MASK) << 16 | (start->ord & DEPTH_MASK) |
				  (start->ready ? PEER_TO_PEER : 0) |
				  (start->ready & MPA_READY_SEND ? READY_SEND : 0) |
				  (start->ready & MPA_READY_WRITE ? READY_WRITE : 0) |
				  (start->ready & MPA_READY_READ ? READY_READ : 0));
	if (start->private_bytes)
		memcpy(at, start->private_data, start->private_bytes);
	return (size_t)(at - frame) + start->private_bytes;
}

static void decode_enhanced(struct mpa_start *start)
{
	uint32_t word = bytes_take32(&start->private_data);

	start->private_bytes -= ENHANCED_BYTES;
	start->ird = word >> 16 & DEPTH_MASK;
	start->ord = word & DEPTH_MASK;
	if (word & PEER_TO_PEER)
		start->ready = (word & READY_SEND ? MPA_READY_SEND : 0) |
			       (word & READY_WRITE ? MPA_READY_WRITE : 0) |
			       (word & READY_READ ? MPA_READY_READ : 0);
}

size_t mpa_start_decode(const uint8_t *bytes, size_t length, struct mpa_start *start)
{
	size_t known = min_u64(length, KEY_BYTES);
	bool is_reply = !memcmp(bytes, key(true), known);

	if (!is_reply && memcmp(bytes, key(false), known) != 0)
		return 0;
	if (length < MPA_START_HEADER_BYTES)
		return MPA_START_HEADER_BYTES;

	const uint8_t *at = bytes + KEY_BYTES;
	uint8_t flags = *at++, revision = *at++;
	uint16_t private_bytes = (uint16_t)bytes_take(&at, 2);
	bool is_enhanced = revision >= 2 && flags & ENHANCED;
	size_t total = MPA_START_HEADER_BYTES + (size_t)private_bytes;

	if (private_bytes > MPA_MAX_PRIVATE_BYTES ||
	    (is_enhanced && private_bytes < ENHANCED_BYTES))
		return 0;
	if (length < total)
		return total;
	*start = (struct mpa_start){ .is_reply = is_reply,
				     .rejects = flags & REJECT,
				     .wants_markers = flags & MARKERS,
				     .wants_crc = flags & CRC,
				     .revision = revision,
				     .is_enhanced = is_enhanced,
				     .private_bytes = private_bytes,
				     .private_data = at };
	if (is_enhanced)
		decode_enhanced(start);
	return total;
}

size_t mpa_ulpdu_bytes(const uint8_t *fpdu)
{
	return bytes_take(&fpdu, MPA_LENGTH_BYTES);
}

size_t mpa_fpdu_bytes(const uint8_t *fpdu)
{
	return align_up(MPA_LENGTH_BYTES + mpa_ulpdu_bytes(fpdu), 4) + MPA_CRC_BYTES;
}

bool mpa_check_crc(const uint8_t *fpdu)
{
	size_t end = mpa_fpdu_bytes(fpdu) - MPA_CRC_BYTES;

	return crc32_castagnoli(0, fpdu, end) == bytes_get_crc(fpdu + end);
}

uint32_t mpa_max_ulpdu(uint32_t segment_bytes)
{
	uint64_t room = max_u64(align_down(segment_bytes, 4), MIN_ULPDU + 8);

	return (uint32_t)min_u64(room - MPA_LENGTH_BYTES - MPA_CRC_BYTES, MAX_ULPDU);
}
