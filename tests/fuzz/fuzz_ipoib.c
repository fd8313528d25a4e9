/* What an IPoIB interface takes in: ARP, neighbour discovery, and packets for GRO. */
#include "frames.h"
#include "proto/checksum.h"
#include "proto/icmp.h"
#include "proto/ipoib.h"
#include "proto/neighbour.h"
#include "tools/nic/gro.h"

#define PACKETS 8

const char *const fuzz_words[] = { NULL };

static union ibv_gid take_ip(struct input *input, bool is_ipv4)
{
	uint8_t value = take(input);

	return is_ipv4 ? gid_from_ipv4(value) : (union ibv_gid){ { 0xfd, [15] = value } };
}

/* A message reads back as it was written. Damaged, it may read as anything. */
static void check_message(struct input *input)
{
	uint8_t shape = take(input), bytes[NEIGHBOUR_MESSAGE_BYTES];
	struct neighbour_message read,
		written = { shape & 1, take_ip(input, shape & 2), take_ip(input, shape & 2) };
	struct frame frame;

	written.address = (struct link_address){ take(input), take_ip(input, false) };

	uint32_t length = neighbour_encode(FRAME_IPOIB, &written, NULL, bytes);

	require(!frame_parse(&frame, FRAME_IPOIB, bytes, length) &&
		neighbour_decode(FRAME_IPOIB, &frame, bytes, length, &read) == NEIGHBOUR_FOUND);
	require(read.asks == written.asks && gid_equal(&read.sender, &written.sender) &&
		gid_equal(&read.target, &written.target) &&
		read.address.qpn == written.address.qpn &&
		gid_equal(&read.address.gid, &written.address.gid));
	for (int changes = shape >> 2 & 3; changes--;) {
		uint32_t place = take(input) % length;

		bytes[place] = take(input);
	}
	length -= shape & 16 ? take(input) % length : 0;

	uint8_t *block = malloc(length);

	require(block != NULL);
	if (!frame_parse(&frame, FRAME_IPOIB, memcpy(block, bytes, length), length)) {
		uint32_t at = frame.at.ports, end = frame.key.layers[OUTER].parts & HAS_IPV6
							    ? offload_packet_end(&frame, block)
							    : 0;

		/* So that the damage gets past the checksum. */
		if (end > at && end - at >= 4 && end <= length) {
			memset(block + at + 2, 0, 2);
			memcpy(block + at + 2,
			       &(uint16_t){ checksum_of(offload_pseudo_sum(&frame, end), block + at,
							end - at) },
			       2);
		}
		neighbour_decode(FRAME_IPOIB, &frame, block, length, &read);
	}
	free(block);
}

/* Once the kernel has completed its checksum, a joined packet is as sound as its parts were. */
static void check_joined(struct gro *gro)
{
	uint8_t whole[PACKETS * FUZZ_FRAME_BYTES], *at = whole;
	struct frame frame;

	for (int i = 1, count = gro_finish(gro, 0); i < count; i++)
		at = mempcpy(at, gro->parts[i].iov_base, gro->parts[i].iov_len);
	if (!gro->is_tcp)
		return;

	uint32_t length = (uint32_t)(at - whole), start = gro->first.offloads.csum_start;

	memcpy(whole + start + gro->first.offloads.csum_offset,
	       &(uint16_t){ checksum_of(0, whole + start, length - start) }, 2);
	require(!frame_parse(&frame, FRAME_IPOIB, whole, length) &&
		offload_verify(&frame, whole, length) &&
		offload_packet_end(&frame, whole) == length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint8_t *blocks[PACKETS], error[ICMP_ERROR_BYTES];
	struct neighbour_message message;
	struct gro gro = { 0 };

	check_message(&input);
	for (int i = 0; i < PACKETS; i++) {
		struct nic_packet packet = { 0 };

		packet.bytes = blocks[i] = take_frame(&input, FRAME_IPOIB, &packet.length);
		if (frame_parse(&packet.frame, FRAME_IPOIB, packet.bytes, packet.length))
			continue;
		neighbour_decode(FRAME_IPOIB, &packet.frame, packet.bytes, packet.length, &message);
		require(icmp_unreachable(&packet.frame, packet.bytes, packet.length, error) <=
			sizeof(error));

		bool is_checked = offload_verify(&packet.frame, packet.bytes, packet.length);

		if (is_checked && gro_append(&gro, &packet))
			continue;
		if (gro.count)
			check_joined(&gro);
		gro_begin(&gro, &packet, is_checked);
	}
	if (gro.count)
		check_joined(&gro);
	for (int i = 0; i < PACKETS; i++)
		free(blocks[i]);
	return 0;
}
