/* Frames from a fuzzer's input: likely headers, which it then damages or cuts short. */
#pragma once

#include "fuzz.h"
#include "proto/bytes.h"
#include "proto/offload.h"

#define FUZZ_FRAME_BYTES 300

/* Most fields are 0 or 1, so that rules and flows meet. */
static inline uint8_t *put_layer(struct input *input, enum frame_link link, uint8_t *at,
				 bool is_tunnel)
{
	uint8_t shape = take(input), values = take(input);
	uint8_t protocol = is_tunnel || shape & 2 ? 17 : 6;

	if (link == FRAME_ETHERNET) {
		*at = values & 1;
		at += VLAN_TAG_AT;
		if (shape & 4)
			bytes_put(&at, VLAN_TAG_BYTES, 0x81000001);
	}
	bytes_put(&at, 2, shape & 1 ? 0x86dd : 0x0800);
	at += link == FRAME_IPOIB ? 2 : 0;
	at[0] = shape & 1 ? 0x60 : 0x45;
	at[shape & 1 ? 6 : 9] = protocol;
	at[shape & 1 ? 8 : 12] = values >> 1 & 1;
	at += shape & 1 ? IPV6_HEADER_BYTES : IPV4_HEADER_BYTES;
	bytes_put(&at, 4, is_tunnel ? VXLAN_PORT : values >> 2 & 1);
	if (protocol == 17)
		return at + 4;
	bytes_put(&at, 8, (uint64_t)(values >> 5) << 34 | (values >> 3 & 3));
	bytes_put(&at, 2, 0x5000 | TCP_ACK | (shape & 8 ? TCP_PSH : 0));
	return at + 6;
}

/* Returns a block of just its length, so that a sanitizer sees any read beyond it. */
static inline uint8_t *take_frame(struct input *input, enum frame_link link, uint32_t *length)
{
	uint8_t bytes[FUZZ_FRAME_BYTES] = { 0 }, shape = take(input);
	uint8_t *at = put_layer(input, link, bytes, shape % 8 == 1);
	struct frame frame;

	if (shape % 8 == 1) {
		*at = 8;
		at = put_layer(input, FRAME_ETHERNET, at + 8, false);
	}
	*length = (uint32_t)(at - bytes) + (shape & 8 ? 4 : 0);
	require(!frame_parse(&frame, link, bytes, *length));
	offload_set_end(&frame, bytes, *length);
	require(offload_fill(&frame, bytes, *length));
	for (int changes = shape & 16 ? take(input) % 8 : 0; changes--;) {
		uint32_t place = take(input) % *length;

		bytes[place] = take(input);
	}
	if (shape >> 5 == 7)
		*length = take(input);

	uint8_t *block = malloc(*length ? *length : 1);

	require(block != NULL);
	return memcpy(block, bytes, *length);
}
