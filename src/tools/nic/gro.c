#include "tools/nic/gro.h"

#include "proto/bytes.h"
#include "proto/checksum.h"
#include "proto/offload.h"

#define TCP_WINDOW_AT 14
#define TIMESTAMP_START 0x0101080a /* two bytes of padding, the kind and the length */

static uint8_t *tcp_of(const struct nic_packet *packet)
{
	return packet->bytes + packet->frame.at.ports;
}

static uint32_t number_at(const struct nic_packet *packet, uint32_t offset)
{
	return bytes_take32(&(const uint8_t *){ tcp_of(packet) + offset });
}

void gro_begin(struct gro *gro, const struct nic_packet *packet, bool is_checked)
{
	gro->first = *packet;
	gro->count = 1;
	gro->is_tcp = is_checked && packet->frame.key.layers[OUTER].parts & HAS_TCP;
	gro->length =
		gro->is_tcp ? offload_packet_end(&packet->frame, packet->bytes) : packet->length;
	gro->mss = gro->length - packet->frame.at.payload;
	gro->is_closed =
		!gro->is_tcp || !gro->mss || tcp_of(packet)[TCP_FLAGS_AT] != TCP_ACK ||
		packet->frame.at.ports - packet->frame.at.ip !=
			(packet->frame.key.layers[OUTER].parts & HAS_IPV4 ? IPV4_HEADER_BYTES
									  : IPV6_HEADER_BYTES);
	gro->parts[1] = (struct iovec){ packet->bytes, gro->length };
}

static bool same_bytes(const struct nic_packet *a, const struct nic_packet *b, uint32_t from,
		       uint32_t to)
{
	return !memcmp(tcp_of(a) + from, tcp_of(b) + from, to - from);
}

static bool is_same_flow(const struct nic_packet *first, const struct nic_packet *next)
{
	return !memcmp(first->frame.key.words, next->frame.key.words,
		       sizeof(struct frame_fields)) &&
	       !memcmp(&first->frame.at, &next->frame.at, sizeof(first->frame.at)) &&
	       !memcmp(first->bytes, next->bytes, first->frame.at.ip);
}

/* The kernel must be able to cut it into the same segments again, should it forward them. */
static bool has_same_headers(const struct nic_packet *first, const struct nic_packet *next)
{
	const struct frame_places *at = &first->frame.at;

	return is_same_flow(first, next) && (tcp_of(next)[TCP_FLAGS_AT] & ~TCP_PSH) == TCP_ACK &&
	       same_bytes(first, next, TCP_ACK_AT, TCP_FLAGS_AT) &&
	       same_bytes(first, next, TCP_WINDOW_AT, TCP_CHECKSUM_AT) &&
	       same_bytes(first, next, TCP_HEADER_BYTES, at->payload - at->ports);
}

/* An acknowledgement of more says all that a bare one before it did, if it has no other options. */
static bool supersede(struct gro *gro, const struct nic_packet *packet)
{
	enum { WITH_TIMESTAMP = TCP_HEADER_BYTES + 12 };
	struct nic_packet *first = &gro->first;
	const struct frame_places *at = &packet->frame.at;
	uint32_t header_bytes = at->payload - at->ports;

	if (!is_same_flow(first, packet) ||
	    offload_packet_end(&packet->frame, packet->bytes) != at->payload ||
	    tcp_of(first)[TCP_FLAGS_AT] != TCP_ACK || tcp_of(packet)[TCP_FLAGS_AT] != TCP_ACK ||
	    (int32_t)(number_at(packet, TCP_ACK_AT) - number_at(first, TCP_ACK_AT)) <= 0 ||
	    (header_bytes != TCP_HEADER_BYTES &&
	     (header_bytes != WITH_TIMESTAMP ||
	      number_at(first, TCP_HEADER_BYTES) != TIMESTAMP_START)))
		return false;
	gro_begin(gro, packet, true);
	return true;
}

bool gro_append(struct gro *gro, const struct nic_packet *packet)
{
	struct nic_packet *first = &gro->first;

	if (gro->count && gro->is_tcp && !gro->mss)
		return supersede(gro, packet);
	if (!gro->count || gro->is_closed || gro->count == GRO_PACKETS ||
	    !has_same_headers(first, packet))
		return false;

	uint32_t header_bytes = packet->frame.at.payload;
	uint32_t length = offload_packet_end(&packet->frame, packet->bytes) - header_bytes;

	if (!length || length > gro->mss || gro->length + length > UINT16_MAX ||
	    number_at(packet, TCP_SEQUENCE_AT) - number_at(first, TCP_SEQUENCE_AT) !=
		    gro->length - header_bytes)
		return false;
	gro->parts[++gro->count] = (struct iovec){ packet->bytes + header_bytes, length };
	gro->length += length;
	tcp_of(first)[TCP_FLAGS_AT] = tcp_of(packet)[TCP_FLAGS_AT];
	gro->is_closed = length < gro->mss || tcp_of(packet)[TCP_FLAGS_AT] & TCP_PSH;
	return true;
}

/* A checksum that is left for the kernel to complete is one that it does not verify. */
static void describe_tcp(struct gro *gro, uint32_t skipped)
{
	struct nic_packet *packet = &gro->first;
	const struct frame *frame = &packet->frame;
	uint16_t partial = checksum_fold(offload_pseudo_sum(frame, gro->length));

	packet->offloads =
		(struct virtio_net_hdr){ .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
					 .hdr_len = (uint16_t)(frame->at.payload - skipped),
					 .csum_start = (uint16_t)(frame->at.ports - skipped),
					 .csum_offset = TCP_CHECKSUM_AT };
	memcpy(tcp_of(packet) + TCP_CHECKSUM_AT, &partial, sizeof(partial));
	if (gro->count == 1)
		return;
	packet->offloads.gso_type = frame->key.layers[OUTER].parts & HAS_IPV4
					    ? VIRTIO_NET_HDR_GSO_TCPV4
					    : VIRTIO_NET_HDR_GSO_TCPV6;
	packet->offloads.gso_size = (uint16_t)gro->mss;
	offload_set_end(frame, packet->bytes, gro->length);
	offload_fill_ip(frame, packet->bytes);
}

int gro_finish(struct gro *gro, uint32_t skipped)
{
	int parts = (int)gro->count + 1;

	gro->first.offloads = (struct virtio_net_hdr){ 0 };
	if (gro->is_tcp)
		describe_tcp(gro, skipped);
	gro->parts[0] = (struct iovec){ &gro->first.offloads, sizeof(gro->first.offloads) };
	gro->parts[1] =
		(struct iovec){ gro->first.bytes + skipped, gro->parts[1].iov_len - skipped };
	gro->count = 0;
	return parts;
}
