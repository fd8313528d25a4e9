#include "proto/offload.h"

#include "proto/checksum.h"
#include "proto/fields.h"

enum {
	IPV4_LENGTH = FIELD(16, 16),
	IPV4_ID = FIELD(32, 16),
	IPV6_LENGTH = FIELD(32, 16),
	UDP_LENGTH = FIELD(32, 16),
	TCP_SEQUENCE = FIELD(8 * TCP_SEQUENCE_AT, 32),
};

enum { IPV4_CHECKSUM_AT = 10, UDP_CHECKSUM_AT = 6 };

static bool has(const struct frame *frame, enum frame_part part)
{
	return frame->key.layers[OUTER].parts & part;
}

uint32_t offload_packet_end(const struct frame *frame, const uint8_t *bytes)
{
	const uint8_t *ip = bytes + frame->at.ip;

	return frame->at.ip + (has(frame, HAS_IPV4)
				       ? field_get(ip, IPV4_LENGTH)
				       : IPV6_HEADER_BYTES + field_get(ip, IPV6_LENGTH));
}

void offload_set_end(const struct frame *frame, uint8_t *bytes, uint32_t end)
{
	if (has(frame, HAS_IPV4))
		field_put(bytes + frame->at.ip, IPV4_LENGTH, end - frame->at.ip);
	else
		field_put(bytes + frame->at.ip, IPV6_LENGTH,
			  end - frame->at.ip - IPV6_HEADER_BYTES);
	if (has(frame, HAS_UDP))
		field_put(bytes + frame->at.ports, UDP_LENGTH, end - frame->at.ports);
}

uint64_t offload_pseudo_sum(const struct frame *frame, uint32_t end)
{
	const struct frame_fields *fields = &frame->key.layers[OUTER];
	uint64_t sum = (uint64_t)htobe16(fields->protocol) + htobe32(end - frame->at.ports);

	if (has(frame, HAS_IPV4))
		return checksum_add(checksum_add(sum, fields->src_ip, 4), fields->dst_ip, 4);
	return checksum_add(checksum_add(sum, fields->src_ip, 16), fields->dst_ip, 16);
}

static uint16_t ip_checksum(const struct frame *frame, const uint8_t *bytes)
{
	return checksum_of(0, bytes + frame->at.ip, frame->at.ports - frame->at.ip);
}

static uint16_t ports_checksum(const struct frame *frame, const uint8_t *bytes, uint32_t end)
{
	return checksum_of(offload_pseudo_sum(frame, end), bytes + frame->at.ports,
			   end - frame->at.ports);
}

/* Returns the end of a whole TCP or UDP packet, or 0. */
static uint32_t end_of_whole(const struct frame *frame, const uint8_t *bytes, uint32_t length)
{
	uint32_t end = has(frame, HAS_PORTS) ? offload_packet_end(frame, bytes) : 0;

	return end >= frame->at.payload && end <= length ? end : 0;
}

bool offload_verify(const struct frame *frame, const uint8_t *bytes, uint32_t length)
{
	uint32_t end = end_of_whole(frame, bytes, length);

	if (!end || (has(frame, HAS_IPV4) && ip_checksum(frame, bytes)))
		return false;
	/* A zero says that there is none, which only IPv4 allows. */
	if (has(frame, HAS_UDP) &&
	    !field_get(bytes + frame->at.ports, FIELD(8 * UDP_CHECKSUM_AT, 16)))
		return has(frame, HAS_IPV4);
	return !ports_checksum(frame, bytes, end);
}

static void store(uint8_t *at, uint16_t checksum)
{
	memcpy(at, &checksum, sizeof(checksum));
}

void offload_fill_ip(const struct frame *frame, uint8_t *bytes)
{
	if (!has(frame, HAS_IPV4))
		return;
	store(bytes + frame->at.ip + IPV4_CHECKSUM_AT, 0);
	store(bytes + frame->at.ip + IPV4_CHECKSUM_AT, ip_checksum(frame, bytes));
}

static uint32_t ports_checksum_at(const struct frame *frame)
{
	return frame->at.ports + (has(frame, HAS_TCP) ? TCP_CHECKSUM_AT : UDP_CHECKSUM_AT);
}

uint64_t offload_begin_fill(const struct frame *frame, uint8_t *bytes, uint32_t end)
{
	offload_fill_ip(frame, bytes);
	store(bytes + ports_checksum_at(frame), 0);
	return checksum_add(offload_pseudo_sum(frame, end), bytes + frame->at.ports,
			    frame->at.payload - frame->at.ports);
}

void offload_end_fill(const struct frame *frame, uint8_t *payload, uint64_t sum)
{
	uint16_t checksum = (uint16_t)~checksum_fold(sum);

	store(payload - (frame->at.payload - ports_checksum_at(frame)),
	      checksum || has(frame, HAS_TCP) ? checksum : UINT16_MAX);
}

bool offload_fill(const struct frame *frame, uint8_t *bytes, uint32_t length)
{
	uint32_t end = end_of_whole(frame, bytes, length);
	uint8_t *payload = bytes + frame->at.payload;

	if (end)
		offload_end_fill(frame, payload,
				 checksum_add(offload_begin_fill(frame, bytes, end), payload,
					      end - frame->at.payload));
	else
		offload_fill_ip(frame, bytes);
	return end;
}

void offload_segment(const struct frame *frame, uint8_t *bytes, uint32_t length, uint32_t offset,
		     uint32_t mss, bool is_last)
{
	uint8_t *ip = bytes + frame->at.ip, *tcp = bytes + frame->at.ports;

	offload_set_end(frame, bytes, length);
	if (has(frame, HAS_IPV4))
		field_put(ip, IPV4_ID, field_get(ip, IPV4_ID) + offset / mss);
	if (!has(frame, HAS_TCP))
		return;
	field_put(tcp, TCP_SEQUENCE, field_get(tcp, TCP_SEQUENCE) + offset);
	tcp[TCP_FLAGS_AT] &=
		(uint8_t) ~((offset ? TCP_CWR : 0) | (is_last ? 0 : TCP_FIN | TCP_PSH));
}
