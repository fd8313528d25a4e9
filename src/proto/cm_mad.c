#include "proto/cm_mad.h"

/* Base version 1, the CM's class, its version 2, and the method Send. */
#define CM_SEND 0x01070203
#define IP_HEADER_BYTES 36
#define REQ_GIDS_OFFSET 56

struct field {
	uint32_t place; /* a FIELD() of the message's body */
	uint8_t member;
};

/* A number of `bits` that starts `bit` bits into byte `byte`. */
#define AT(byte, bit, bits, member)                                                  \
	{                                                                            \
		FIELD(8 * (byte) + (bit), bits), offsetof(struct cm_message, member) \
	}
#define IDS AT(0, 0, 32, local_id), AT(4, 0, 32, remote_id)
#define FIELDS(...) ((const struct field[]){ __VA_ARGS__, { 0 } })

static const struct layout {
	uint8_t private_offset;
	const struct field *fields;
} layouts[] = {
	[CM_REQ] = { 140,
		     FIELDS(AT(0, 0, 32, local_id), AT(8, 0, 64, service_id), AT(16, 0, 64, guid),
			    AT(32, 0, 24, qpn), AT(35, 0, 8, responder_resources),
			    AT(39, 0, 8, initiator_depth), AT(43, 0, 5, response_timeout),
			    AT(43, 5, 2, transport), AT(43, 7, 1, flow_control), AT(44, 0, 24, psn),
			    AT(47, 0, 5, response_timeout), AT(47, 5, 3, retry_count),
			    AT(48, 0, 16, pkey), AT(50, 0, 4, mtu), AT(50, 5, 3, rnr_retry_count),
			    AT(51, 0, 4, max_retries), AT(51, 4, 1, srq),
			    AT(51, 5, 3, extended_transport), AT(52, 0, 32, lids),
			    AT(91, 2, 6, rate), AT(92, 0, 8, traffic_class),
			    AT(93, 0, 8, hop_limit), AT(94, 0, 4, sl), AT(94, 4, 1, is_in_subnet),
			    AT(95, 0, 5, ack_timeout)) },
	[CM_MRA] = { 10, FIELDS(IDS, AT(8, 0, 2, subject), AT(9, 0, 5, response_timeout)) },
	/*
	 * The information of a REJ is a GUID for a timeout, and starts with an MTU for a bad one.
	 */
	[CM_REJ] = { 84, FIELDS(IDS, AT(8, 0, 2, subject), AT(9, 0, 7, info_bytes),
				AT(10, 0, 16, reason), AT(12, 0, 64, guid), AT(12, 0, 4, mtu)) },
	[CM_REP] = { 36, FIELDS(IDS, AT(12, 0, 24, qpn), AT(16, 0, 24, xrc_qpn), AT(20, 0, 24, psn),
				AT(24, 0, 8, responder_resources), AT(25, 0, 8, initiator_depth),
				AT(26, 0, 5, ack_timeout), AT(26, 7, 1, flow_control),
				AT(27, 0, 3, rnr_retry_count), AT(27, 3, 1, srq),
				AT(28, 0, 64, guid)) },
	[CM_RTU] = { 8, FIELDS(IDS) },
	[CM_DREQ] = { 12, FIELDS(IDS, AT(8, 0, 24, qpn)) },
	[CM_DREP] = { 8, FIELDS(IDS) },
	[CM_SIDR_REQ] = { 16, FIELDS(AT(0, 0, 32, local_id), AT(4, 0, 16, pkey),
				     AT(8, 0, 64, service_id)) },
	[CM_SIDR_REP] = { 96,
			  FIELDS(AT(0, 0, 32, remote_id), AT(4, 0, 8, reason), AT(8, 0, 24, qpn),
				 AT(12, 0, 64, service_id), AT(20, 0, 32, qkey)) },
};

static bool is_request(uint32_t attribute)
{
	return attribute == CM_REQ || attribute == CM_SIDR_REQ;
}

uint8_t cm_private_bytes(enum cm_attribute attribute)
{
	return (uint8_t)(MAD_BYTES - MAD_HEADER_BYTES - layouts[attribute].private_offset -
			 (is_request(attribute) ? IP_HEADER_BYTES : 0));
}

static void put_host(uint8_t **at, const union ip_address *address)
{
	union ibv_gid gid = gid_from_ip(address);

	if (address->any.sa_family == AF_INET)
		memset(gid.raw, 0, GID_IPV4_OFFSET);
	memcpy(*at, gid.raw, sizeof(gid.raw));
	*at += sizeof(gid.raw);
}

void cm_mad_encode(const struct cm_message *message, uint8_t mad[MAD_BYTES])
{
	const struct layout *layout = &layouts[message->attribute];
	uint8_t *at = mad, *body = mad + MAD_HEADER_BYTES;

	memset(mad, 0, MAD_BYTES);
	bytes_put(&at, 4, CM_SEND);
	at += 4;
	bytes_put(&at, 8, message->transaction);
	bytes_put(&at, 2, message->attribute);
	for (const struct field *field = layout->fields; field->place; field++) {
		const void *member = (const char *)message + field->member;

		field_put(body, field->place,
			  field_get64(body, field->place) | (field_max(field->place) > UINT32_MAX
								     ? *(const uint64_t *)member
								     : *(const uint32_t *)member));
	}
	if (message->attribute == CM_REQ) {
		memcpy(body + REQ_GIDS_OFFSET, &message->sgid, sizeof(message->sgid));
		memcpy(body + REQ_GIDS_OFFSET + sizeof(message->sgid), &message->dgid,
		       sizeof(message->dgid));
	}
	at = body + layout->private_offset;
	if (is_request(message->attribute)) {
		bytes_put(&at, 2, message->source.any.sa_family == AF_INET ? 0x40 : 0x60);
		bytes_put(&at, 2, be16toh(message->source.in.sin_port));
		put_host(&at, &message->source);
		put_host(&at, &message->destination);
	}
	memcpy(at, message->private_data, cm_private_bytes(message->attribute));
}

static union ip_address get_host(const uint8_t *at, unsigned version, uint16_t port)
{
	union ip_address address = { .in6.sin6_port = htobe16(port) };

	if (version == 4) {
		address.in.sin_family = AF_INET;
		memcpy(&address.in.sin_addr, at + GID_IPV4_OFFSET, sizeof(address.in.sin_addr));
	} else if (version == 6) {
		address.in6.sin6_family = AF_INET6;
		memcpy(&address.in6.sin6_addr, at, sizeof(address.in6.sin6_addr));
	}
	return address;
}

bool cm_mad_decode(const uint8_t *mad, size_t length, struct cm_message *message)
{
	const uint8_t *at = mad;

	memset(message, 0, sizeof(*message));
	if (length != MAD_BYTES || bytes_take32(&at) != CM_SEND)
		return false;
	at += 4;
	message->transaction = bytes_take(&at, 8);
	message->attribute = (uint32_t)bytes_take(&at, 2);
	if (message->attribute < CM_REQ || message->attribute > CM_SIDR_REP)
		return false;

	const struct layout *layout = &layouts[message->attribute];
	const uint8_t *body = mad + MAD_HEADER_BYTES;

	for (const struct field *field = layout->fields; field->place; field++) {
		void *member = (char *)message + field->member;

		if (field_max(field->place) > UINT32_MAX)
			*(uint64_t *)member = field_get64(body, field->place);
		else
			*(uint32_t *)member = field_get(body, field->place);
	}
	if (message->attribute == CM_REQ) {
		memcpy(&message->sgid, body + REQ_GIDS_OFFSET, sizeof(message->sgid));
		memcpy(&message->dgid, body + REQ_GIDS_OFFSET + sizeof(message->sgid),
		       sizeof(message->dgid));
	}
	at = body + layout->private_offset;
	if (is_request(message->attribute)) {
		unsigned version = (unsigned)bytes_take(&at, 2) >> 4;
		uint16_t source_port = (uint16_t)bytes_take(&at, 2);

		message->source = get_host(at, version, source_port);
		at += sizeof(union ibv_gid);
		message->destination = get_host(at, version, (uint16_t)message->service_id);
		at += sizeof(union ibv_gid);
	}
	memcpy(message->private_data, at, cm_private_bytes(message->attribute));
	return true;
}
