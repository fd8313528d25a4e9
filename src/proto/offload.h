/* Checksums and segmentation, on the outer layer of a frame that frame_parse() has accepted. */
#pragma once

#include "proto/frame.h"

/* From the start of the TCP header. */
enum tcp_field { TCP_SEQUENCE_AT = 4, TCP_ACK_AT = 8, TCP_FLAGS_AT = 13, TCP_CHECKSUM_AT = 16 };
enum tcp_flag { TCP_FIN = 0x01, TCP_PSH = 0x08, TCP_ACK = 0x10, TCP_CWR = 0x80 };

/* Where the IP packet ends, by its own header. That may be beyond the frame. */
uint32_t offload_packet_end(const struct frame *frame, const uint8_t *bytes);

/* Makes the IP header, and a UDP header, say that the packet ends at `end`. */
void offload_set_end(const struct frame *frame, uint8_t *bytes, uint32_t end);

/* The sum of the pseudo-header, for a packet that ends at `end`. */
uint64_t offload_pseudo_sum(const struct frame *frame, uint32_t end);

/* Whether it is whole TCP or UDP, and its checksums are right. */
bool offload_verify(const struct frame *frame, const uint8_t *bytes, uint32_t length);

/* Fills in the checksums that the frame has, and returns what offload_verify() then would. */
bool offload_fill(const struct frame *frame, uint8_t *bytes, uint32_t length);
void offload_fill_ip(const struct frame *frame, uint8_t *bytes);

/*
 * The same in two steps, for TCP or UDP whose payload is elsewhere. The caller adds that to the
 * sum.
 */
uint64_t offload_begin_fill(const struct frame *frame, uint8_t *bytes, uint32_t end);
void offload_end_fill(const struct frame *frame, uint8_t *payload, uint64_t sum);

/* Turns the headers of a long message into those of one of its segments, but for the checksums. */
void offload_segment(const struct frame *frame, uint8_t *bytes, uint32_t length, uint32_t offset,
		     uint32_t mss, bool is_last);
