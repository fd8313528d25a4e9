/* MPA without markers: the frames that start a connection (RFC 5044, 6581), and FPDUs. */
#pragma once

#include "util/util.h"

#define MPA_START_HEADER_BYTES 20
#define MPA_MAX_PRIVATE_BYTES 512
#define MPA_MAX_START_BYTES (MPA_START_HEADER_BYTES + MPA_MAX_PRIVATE_BYTES)

/* The message with which an initiator shows that it is ready to receive. */
enum mpa_ready { MPA_READY_WRITE = 1, MPA_READY_READ = 2, MPA_READY_SEND = 4 };

struct mpa_start {
	bool is_reply, rejects, wants_markers, wants_crc;
	uint8_t revision;
	bool is_enhanced; /* it has the next three */
	uint16_t ird, ord;
	uint8_t ready; /* enum mpa_ready; none outside the peer-to-peer model */
	uint16_t private_bytes;
	const uint8_t *private_data;
};

/* Returns the frame's length. The private data must fit, beside the four enhanced bytes. */
size_t mpa_start_encode(const struct mpa_start *start, uint8_t frame[MPA_MAX_START_BYTES]);

/*
 * Returns the frame's length as far as these bytes tell it, or 0 if they are no such frame.
 * `start` is filled in once that is no more than `length`.
 */
size_t mpa_start_decode(const uint8_t *bytes, size_t length, struct mpa_start *start);

#define MPA_LENGTH_BYTES 2
#define MPA_CRC_BYTES 4
#define MPA_MAX_FPDU_BYTES (MPA_LENGTH_BYTES + UINT16_MAX + 3 + MPA_CRC_BYTES)

/* These two read the length field. */
size_t mpa_ulpdu_bytes(const uint8_t *fpdu);
size_t mpa_fpdu_bytes(const uint8_t *fpdu);

/* For a whole FPDU. */
bool mpa_check_crc(const uint8_t *fpdu);

/* The longest ULPDU whose FPDU fits a TCP segment (RFC 5044 4.5). */
uint32_t mpa_max_ulpdu(uint32_t segment_bytes);
