/* The codecs against the packets of Linux's own drivers. */
#include "unit.h"

#include "proto/bth.h"
#include "proto/bytes.h"
#include "proto/cm_mad.h"
#include "proto/crc.h"
#include "proto/icrc.h"
#include "proto/mpa.h"
#include "proto/rdmap.h"

#include <stdio.h>
#include <stdlib.h>

#define FILE_HEADER_BYTES 24
#define RECORD_HEADER_BYTES 16
#define ETHERNET_BYTES 14

struct capture {
	size_t at, size;
	uint8_t bytes[1 << 16];
};

struct frame {
	struct udp_tuple tuple;
	uint16_t ip_id;
	uint8_t *payload; /* of UDP or TCP */
	size_t length;
};

static struct capture *open_capture(const char *name)
{
	static struct capture capture;
	char path[512];

	snprintf(path, sizeof(path), CAPTURES "/%s.pcap", name);

	FILE *file = fopen(path, "rb");

	assert_non_null(file);
	capture.size = fread(capture.bytes, 1, sizeof(capture.bytes), file);
	capture.at = FILE_HEADER_BYTES;
	fclose(file);
	return &capture;
}

static uint16_t number_at(const uint8_t *at)
{
	return (uint16_t)bytes_take(&at, 2);
}

static bool next_frame(struct capture *capture, struct frame *frame)
{
	if (capture->at >= capture->size)
		return false;

	uint8_t *record = capture->bytes + capture->at,
		*ip = record + RECORD_HEADER_BYTES + ETHERNET_BYTES;
	bool is_ipv4 = ip[0] >> 4 == 4;
	uint8_t *next = ip + (is_ipv4 ? 20 : 40);
	uint8_t *end = is_ipv4 ? ip + number_at(ip + 2) : next + number_at(ip + 4);
	__be32 hosts[2];

	capture->at += RECORD_HEADER_BYTES + bytes_get_crc(record + 8);
	memcpy(hosts, ip + 12, sizeof(hosts));
	*frame = (struct frame){ { { gid_from_ipv4(hosts[0]), gid_from_ipv4(hosts[1]) },
				   number_at(next),
				   number_at(next + 2) },
				 is_ipv4 ? number_at(ip + 4) : 0 };
	if (!is_ipv4) {
		memcpy(&frame->tuple.address.sgid, ip + 8, 16);
		memcpy(&frame->tuple.address.dgid, ip + 24, 16);
	}
	frame->payload = next + (ip[is_ipv4 ? 9 : 6] == IPPROTO_UDP ? 8 : (next[12] >> 4) * 4);
	frame->length = (size_t)(end - frame->payload);
	return true;
}

static void check_mad(const struct frame *frame, const struct packet *packet, uint32_t *seen)
{
	struct cm_message message, again;
	uint8_t mad[MAD_BYTES];

	assert_int_equal(packet->qkey, GSI_QKEY);
	assert_true(cm_mad_decode(packet->payload, packet->length, &message));
	*seen |= 1U << (message.attribute - CM_REQ);
	if (message.attribute == CM_REQ || message.attribute == CM_SIDR_REQ) {
		union ibv_gid source = gid_from_ip(&message.source),
			      destination = gid_from_ip(&message.destination);

		assert_true(gid_equal(&source, &frame->tuple.address.sgid));
		assert_true(gid_equal(&destination, &frame->tuple.address.dgid));
	}
	if (message.attribute == CM_REQ)
		assert_true(message.mtu == IBV_MTU_1024 &&
			    gid_equal(&message.sgid, &frame->tuple.address.sgid));
	if (message.attribute == CM_REJ)
		assert_int_equal(message.reason, REJ_INVALID_SERVICE);
	cm_mad_encode(&message, mad);
	assert_true(cm_mad_decode(mad, sizeof(mad), &again));
	assert_memory_equal(&message, &again, sizeof(message));
}

static void check_roce_frame(struct frame *frame, uint32_t *operations, uint32_t *attributes)
{
	uint8_t header[BTH_MAX_HEADER_BYTES];
	struct packet packet;

	assert_true(bth_decode(frame->payload, frame->length, &packet));
	*operations |= 1U << bth_operation(&packet);

	size_t bytes = bth_encode(&packet, header), end = frame->length - ICRC_BYTES;

	header[1] ^= (header[1] ^ frame->payload[1]) & 0x40; /* rxe leaves MigReq clear */
	assert_ptr_equal(packet.payload, frame->payload + bytes);
	assert_memory_equal(header, frame->payload, bytes);
	assert_int_equal(crc32_ieee(icrc_of_headers(&frame->tuple, frame->ip_id, frame->length,
						    header, bytes),
				    packet.payload, end - bytes),
			 bytes_get_crc(frame->payload + end));
	if (packet.dest_qpn == GSI_QPN)
		check_mad(frame, &packet, attributes);

	/* A socket does not show the ID. */
	assert_true(
		icrc_check(&frame->tuple, (uint16_t)~frame->ip_id, frame->payload, frame->length));
	frame->payload[end - 1] ^= 0x10;
	assert_false(icrc_check(&frame->tuple, frame->ip_id, frame->payload, frame->length));
}

TEST(every_roce_packet_decodes_and_has_its_icrc)
{
	static const char *const names[] = { "roce-cm-reject", "roce-rc", "roce-rping-ipv6",
					     "roce-rping",     "roce-ud", "roce-ud-sidr" };
	uint32_t count = 0, operations = 0, attributes = 0;
	struct frame frame;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		for (struct capture *capture = open_capture(names[i]); next_frame(capture, &frame);
		     count++)
			check_roce_frame(&frame, &operations, &attributes);
	assert_int_equal(count, 83);
	assert_true(__builtin_popcount(operations) >= 18);
	assert_int_equal(attributes, 0x1fd); /* every kind but the MRA */
}

/* Returns how many FPDUs one direction of a connection has. */
static unsigned check_stream(const uint8_t *bytes, size_t length, bool has_crc)
{
	uint8_t again[MPA_MAX_START_BYTES];
	struct mpa_start start;
	size_t at = mpa_start_decode(bytes, length, &start);
	unsigned count = 0;

	assert_in_range(at, MPA_START_HEADER_BYTES, length);
	assert_int_equal(mpa_start_encode(&start, again), at);
	assert_memory_equal(again, bytes, at);
	assert_int_equal(start.wants_crc, has_crc);
	for (; at < length; at += mpa_fpdu_bytes(bytes + at), count++) {
		const uint8_t *ulpdu = bytes + at + MPA_LENGTH_BYTES;
		struct segment segment;

		assert_int_equal(mpa_check_crc(bytes + at), has_crc);
		assert_int_equal(rdmap_decode(ulpdu, mpa_ulpdu_bytes(bytes + at), &segment),
				 TERMINATE_NONE);
		assert_memory_equal(again, ulpdu, rdmap_encode(&segment, again));
	}
	assert_int_equal(at, length);
	return count;
}

static unsigned check_connection(const char *name, bool has_crc)
{
	static uint8_t streams[2][1 << 16];
	size_t lengths[2] = { 0, 0 };
	struct frame frame;

	for (struct capture *capture = open_capture(name); next_frame(capture, &frame);) {
		bool way = frame.tuple.source_port > frame.tuple.dest_port;

		memcpy(streams[way] + lengths[way], frame.payload, frame.length);
		lengths[way] += frame.length;
	}
	return check_stream(streams[0], lengths[0], has_crc) +
	       check_stream(streams[1], lengths[1], has_crc);
}

/* A round of rping is four sends, a read request, and the segments of a response and a write. */
TEST(every_iwarp_frame_decodes_and_has_its_crc)
{
	assert_int_equal(check_connection("iwarp-rping", false), 2 * 7);
	assert_int_equal(check_connection("iwarp-rping-large", false), 5 + 2 * 3);
	assert_int_equal(check_connection("iwarp-crc", true), 7);
}

static int use_isal(void **state)
{
	(void)state;
	return !crc_accelerate();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_roce_packet_decodes_and_has_its_icrc),
		cmocka_unit_test(every_iwarp_frame_decodes_and_has_its_crc),
	};
	int failed = cmocka_run_group_tests_name("by table", tests, NULL, NULL);

	return failed + cmocka_run_group_tests_name("by ISA-L", tests, use_isal, NULL);
}
