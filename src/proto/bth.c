#include "proto/bth.h"

#include "proto/bytes.h"

#define SOLICITED 0x80
#define MIGRATED 0x40
#define PAD_SHIFT 4
#define VERSION_MASK 0x0f
#define BACKWARD_ECN 0x40000000U
#define ACK_REQUEST 0x80000000U
#define LOW_24 0xffffffU

#define WHOLE (BTH_STARTS | BTH_ENDS)
#define SEND (BTH_IS_SEND | BTH_HAS_PAYLOAD)
#define WRITE (BTH_IS_WRITE | BTH_HAS_PAYLOAD)
#define DATA (BTH_IS_RESPONSE | BTH_HAS_PAYLOAD)

const uint16_t bth_operation_traits[BTH_OPERATIONS] = {
	[BTH_SEND_FIRST] = SEND | BTH_STARTS,
	[BTH_SEND_MIDDLE] = SEND,
	[BTH_SEND_LAST] = SEND | BTH_ENDS,
	[BTH_SEND_LAST_IMMEDIATE] = SEND | BTH_ENDS | BTH_HAS_IMMEDIATE,
	[BTH_SEND_LAST_INVALIDATE] = SEND | BTH_ENDS | BTH_HAS_IETH,
	[BTH_SEND_ONLY] = SEND | WHOLE,
	[BTH_SEND_ONLY_IMMEDIATE] = SEND | WHOLE | BTH_HAS_IMMEDIATE,
	[BTH_SEND_ONLY_INVALIDATE] = SEND | WHOLE | BTH_HAS_IETH,
	[BTH_WRITE_FIRST] = WRITE | BTH_STARTS | BTH_HAS_RETH,
	[BTH_WRITE_MIDDLE] = WRITE,
	[BTH_WRITE_LAST] = WRITE | BTH_ENDS,
	[BTH_WRITE_LAST_IMMEDIATE] = WRITE | BTH_ENDS | BTH_HAS_IMMEDIATE,
	[BTH_WRITE_ONLY] = WRITE | WHOLE | BTH_HAS_RETH,
	[BTH_WRITE_ONLY_IMMEDIATE] = WRITE | WHOLE | BTH_HAS_RETH | BTH_HAS_IMMEDIATE,
	[BTH_READ_REQUEST] = WHOLE | BTH_HAS_RETH,
	[BTH_READ_RESPONSE_FIRST] = DATA | BTH_STARTS | BTH_HAS_AETH,
	[BTH_READ_RESPONSE_MIDDLE] = DATA,
	[BTH_READ_RESPONSE_LAST] = DATA | BTH_ENDS | BTH_HAS_AETH,
	[BTH_READ_RESPONSE_ONLY] = DATA | WHOLE | BTH_HAS_AETH,
	[BTH_ACKNOWLEDGE] = BTH_IS_RESPONSE | WHOLE | BTH_HAS_AETH,
	[BTH_ATOMIC_ACKNOWLEDGE] = BTH_IS_RESPONSE | WHOLE | BTH_HAS_AETH | BTH_HAS_ORIGINAL,
	[BTH_COMPARE_SWAP] = WHOLE | BTH_HAS_ATOMIC_ETH,
	[BTH_FETCH_ADD] = WHOLE | BTH_HAS_ATOMIC_ETH,
	[BTH_ATOMIC_WRITE] = WHOLE | BTH_HAS_RETH | BTH_HAS_PAYLOAD,
	[BTH_MASKED_COMPARE_SWAP] = WHOLE | BTH_HAS_ATOMIC_ETH | BTH_HAS_PAYLOAD,
	[BTH_MASKED_FETCH_ADD] = WHOLE | BTH_HAS_ATOMIC_ETH | BTH_HAS_PAYLOAD,
};

static bool has_deth(const struct packet *packet)
{
	return (packet->opcode & BTH_SERVICE_MASK) == BTH_UD;
}

static bool has_xrceth(const struct packet *packet)
{
	return (packet->opcode & BTH_SERVICE_MASK) == BTH_XRC &&
	       !(bth_traits(packet) & BTH_IS_RESPONSE);
}

static bool has_dc_header(const struct packet *packet)
{
	return (packet->opcode & BTH_SERVICE_MASK) == BTH_DC &&
	       !(bth_traits(packet) & BTH_IS_RESPONSE);
}

static bool is_known(const struct packet *packet)
{
	switch (packet->opcode & BTH_SERVICE_MASK) {
	case BTH_RC:
	case BTH_XRC:
	case BTH_DC:
		return true;
	case BTH_UC:
		return bth_traits(packet) & (BTH_IS_SEND | BTH_IS_WRITE);
	case BTH_UD:
		return bth_operation(packet) == BTH_SEND_ONLY ||
		       bth_operation(packet) == BTH_SEND_ONLY_IMMEDIATE;
	default:
		return packet->opcode == BTH_CNP;
	}
}

static size_t header_bytes(const struct packet *packet)
{
	unsigned traits = bth_traits(packet);

	return BTH_BYTES + (has_deth(packet) ? 8U : 0) + (has_xrceth(packet) ? 4U : 0) +
	       (has_dc_header(packet) ? 20U : 0) + (traits & BTH_HAS_RETH ? 16U : 0) +
	       (traits & BTH_HAS_ATOMIC_ETH ? 28U : 0) + (traits & BTH_HAS_AETH ? 4U : 0) +
	       (traits & BTH_HAS_ORIGINAL ? 8U : 0) +
	       (traits & (BTH_HAS_IMMEDIATE | BTH_HAS_IETH) ? 4U : 0);
}

size_t bth_encode(const struct packet *packet, uint8_t header[BTH_MAX_HEADER_BYTES])
{
	unsigned traits = bth_traits(packet);
	uint8_t *at = header;

	bytes_put(&at, 1, packet->opcode);
	bytes_put(&at, 1,
		  (packet->solicited ? SOLICITED : 0U) | MIGRATED |
			  bytes_padding(packet->length) << PAD_SHIFT);
	bytes_put(&at, 2, packet->pkey);
	bytes_put(&at, 4,
		  (packet->opcode == BTH_CNP ? BACKWARD_ECN : 0) | (packet->dest_qpn & LOW_24));
	bytes_put(&at, 4, (packet->wants_ack ? ACK_REQUEST : 0) | (packet->psn & LOW_24));
	if (has_xrceth(packet))
		bytes_put(&at, 4, packet->srqn & LOW_24);
	if (has_dc_header(packet)) {
		bytes_put(&at, 8, packet->dc.key);
		bytes_put(&at, 1, packet->dc.mtu);
		bytes_put(&at, 3, packet->source_qpn);
		bytes_put(&at, DC_SERIAL_BITS / 8, packet->dc.serial);
		bytes_put(&at, 3, packet->dc.first_psn);
	}
	if (has_deth(packet)) {
		bytes_put(&at, 4, packet->qkey);
		bytes_put(&at, 4, packet->source_qpn & LOW_24);
	}
	if (traits & (BTH_HAS_RETH | BTH_HAS_ATOMIC_ETH)) {
		bytes_put(&at, 8, packet->address);
		bytes_put(&at, 4, packet->rkey);
	}
	if (traits & BTH_HAS_RETH)
		bytes_put(&at, 4, packet->dma_length);
	if (traits & BTH_HAS_ATOMIC_ETH) {
		bytes_put(&at, 8, packet->swap_add);
		bytes_put(&at, 8, packet->compare);
	}
	if (traits & BTH_HAS_AETH) {
		bytes_put(&at, 1, packet->syndrome);
		bytes_put(&at, 3, packet->msn);
	}
	if (traits & BTH_HAS_ORIGINAL)
		bytes_put(&at, 8, packet->original);
	if (traits & (BTH_HAS_IMMEDIATE | BTH_HAS_IETH))
		bytes_put(&at, 4,
			  traits & BTH_HAS_IETH ? packet->immediate : be32toh(packet->immediate));
	return (size_t)(at - header);
}

static const uint8_t *decode_extensions(const uint8_t *at, struct packet *packet)
{
	unsigned traits = bth_traits(packet);

	if (has_xrceth(packet))
		packet->srqn = bytes_take32(&at) & LOW_24;
	if (has_dc_header(packet)) {
		packet->srqn = packet->dest_qpn;
		packet->dc.key = bytes_take(&at, 8);
		packet->dc.mtu = (uint8_t)bytes_take(&at, 1);
		packet->source_qpn = (uint32_t)bytes_take(&at, 3);
		packet->dc.serial = bytes_take(&at, DC_SERIAL_BITS / 8);
		packet->dc.first_psn = (uint32_t)bytes_take(&at, 3);
	}
	if (has_deth(packet)) {
		packet->qkey = bytes_take32(&at);
		packet->source_qpn = bytes_take32(&at) & LOW_24;
	}
	if (traits & (BTH_HAS_RETH | BTH_HAS_ATOMIC_ETH)) {
		packet->address = bytes_take(&at, 8);
		packet->rkey = bytes_take32(&at);
	}
	if (traits & BTH_HAS_RETH)
		packet->dma_length = bytes_take32(&at);
	if (traits & BTH_HAS_ATOMIC_ETH) {
		packet->swap_add = bytes_take(&at, 8);
		packet->compare = bytes_take(&at, 8);
	}
	if (traits & BTH_HAS_AETH) {
		packet->syndrome = (uint8_t)bytes_take(&at, 1);
		packet->msn = (uint32_t)bytes_take(&at, 3);
	}
	if (traits & BTH_HAS_ORIGINAL)
		packet->original = bytes_take(&at, 8);
	packet->immediate = traits & BTH_HAS_IETH	 ? bytes_take32(&at)
			    : traits & BTH_HAS_IMMEDIATE ? htobe32(bytes_take32(&at))
							 : 0;
	return at;
}

bool bth_decode(const uint8_t *bytes, size_t length, struct packet *packet)
{
	if (length < BTH_BYTES + ICRC_BYTES || length % 4)
		return false;

	const uint8_t *at = bytes + 2;
	size_t padding = bytes[1] >> PAD_SHIFT & 3;

	packet->opcode = bytes[0];
	packet->solicited = bytes[1] & SOLICITED;
	packet->pkey = (uint16_t)bytes_take(&at, 2);
	packet->dest_qpn = bytes_take32(&at) & LOW_24;
	packet->psn = bytes_take32(&at);
	packet->wants_ack = packet->psn & ACK_REQUEST;
	packet->psn &= LOW_24;

	size_t overhead = header_bytes(packet) + padding + ICRC_BYTES;

	if (bytes[1] & VERSION_MASK || !is_known(packet) || length < overhead)
		return false;
	packet->payload = decode_extensions(at, packet);
	packet->length = (uint32_t)(length - overhead);
	return !packet->length || !bth_traits(packet) || bth_traits(packet) & BTH_HAS_PAYLOAD;
}
