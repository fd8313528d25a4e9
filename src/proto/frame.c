#include "proto/frame.h"

#include "proto/fields.h"

#include <linux/if_ether.h>
#include <netinet/in.h>

#define MAX_VLAN_TAGS 2
#define VXLAN_HEADER_BYTES 8

enum {
	IP_VERSION = FIELD(0, 4),
	IPV4_HEADER_WORDS = FIELD(4, 4),
	IPV4_FLAGS = FIELD(48, 3),
	IPV4_FRAGMENT = FIELD(50, 14), /* "more fragments", and the offset */
	IPV6_CLASS = FIELD(4, 8),
	IPV6_FLOW_LABEL = FIELD(12, 20),
	TCP_HEADER_WORDS = FIELD(96, 4),
	VXLAN_HAS_VNI = FIELD(4, 1),
};

struct reader {
	const uint8_t *bytes;
	uint32_t at, length;
	bool ends_at_ip;
};

/* Returns the next `count` bytes, or NULL if the frame ends before. */
static ALWAYS_INLINE const uint8_t *take(struct reader *reader, uint32_t count)
{
	if (unlikely(count > reader->length - reader->at))
		return NULL;
	reader->at += count;
	return reader->bytes + reader->at - count;
}

static ALWAYS_INLINE const char *parse_link(struct reader *reader, enum frame_link link,
					    struct frame_fields *fields)
{
	const uint8_t *at =
		take(reader, link == FRAME_IPOIB ? IPOIB_HEADER_BYTES : ETHERNET_HEADER_BYTES);

	if (!at)
		return "it ends within its link header";
	fields->parts = HAS_LINK;
	if (link == FRAME_IPOIB) {
		memcpy(&fields->type, at, sizeof(fields->type));
		return NULL;
	}
	memcpy(fields, at, ETHERNET_HEADER_BYTES);
	for (int tags = 0; tags < MAX_VLAN_TAGS && (fields->type == htobe16(ETH_P_8021Q) ||
						    fields->type == htobe16(ETH_P_8021AD));
	     tags++) {
		if (!(at = take(reader, VLAN_TAG_BYTES)))
			return "it ends within a VLAN tag";
		if (!tags)
			memcpy(&fields->vlan, at, sizeof(fields->vlan));
		memcpy(&fields->type, at + sizeof(fields->vlan), sizeof(fields->type));
		fields->parts |= HAS_VLAN;
	}
	return NULL;
}

static ALWAYS_INLINE const char *parse_ipv4(struct reader *reader, struct frame_fields *fields)
{
	const uint8_t *at = take(reader, IPV4_HEADER_BYTES);

	if (!at)
		return "it ends within its IPv4 header";
	if (field_get(at, IP_VERSION) != 4)
		return NULL;

	uint32_t bytes = 4 * field_get(at, IPV4_HEADER_WORDS);

	if (bytes < IPV4_HEADER_BYTES || !take(reader, bytes - IPV4_HEADER_BYTES))
		return "its IPv4 header's length is impossible";
	fields->parts |= HAS_IPV4;
	fields->tos = at[1];
	fields->ip_flags = (uint8_t)field_get(at, IPV4_FLAGS);
	fields->ttl = at[8];
	fields->protocol = at[9];
	memcpy(fields->src_ip, at + 12, 4);
	memcpy(fields->dst_ip, at + 16, 4);
	reader->ends_at_ip = field_get(at, IPV4_FRAGMENT);
	return NULL;
}

static ALWAYS_INLINE const char *parse_ipv6(struct reader *reader, struct frame_fields *fields)
{
	const uint8_t *at = take(reader, IPV6_HEADER_BYTES);

	if (!at)
		return "it ends within its IPv6 header";
	if (field_get(at, IP_VERSION) != 6)
		return NULL;
	fields->parts |= HAS_IPV6;
	fields->tos = (uint8_t)field_get(at, IPV6_CLASS);
	fields->flow_label = htobe32(field_get(at, IPV6_FLOW_LABEL));
	fields->protocol = at[6];
	fields->ttl = at[7];
	memcpy(fields->src_ip, at + 8, sizeof(fields->src_ip));
	memcpy(fields->dst_ip, at + 24, sizeof(fields->dst_ip));
	while (fields->protocol == IPPROTO_HOPOPTS || fields->protocol == IPPROTO_DSTOPTS) {
		if (!(at = take(reader, 8)) || !take(reader, 8U * at[1]))
			return "it ends within an IPv6 option";
		fields->protocol = at[0];
	}
	return NULL;
}

static ALWAYS_INLINE const char *parse_ports(struct reader *reader, struct frame_fields *fields)
{
	bool is_tcp = fields->protocol == IPPROTO_TCP;

	if (reader->ends_at_ip || (!is_tcp && fields->protocol != IPPROTO_UDP))
		return NULL;

	const uint8_t *at = take(reader, is_tcp ? TCP_HEADER_BYTES : UDP_HEADER_BYTES);

	if (!at)
		return "it ends within its TCP or UDP header";
	if (is_tcp && (4 * field_get(at, TCP_HEADER_WORDS) < TCP_HEADER_BYTES ||
		       !take(reader, 4 * field_get(at, TCP_HEADER_WORDS) - TCP_HEADER_BYTES)))
		return "its TCP header's length is impossible";
	fields->parts |= is_tcp ? HAS_TCP : HAS_UDP;
	memcpy(&fields->src_port, at, sizeof(fields->src_port));
	memcpy(&fields->dst_port, at + sizeof(fields->src_port), sizeof(fields->dst_port));
	return NULL;
}

static ALWAYS_INLINE const char *parse_layer(struct reader *reader, enum frame_link link,
					     struct frame_fields *fields, struct frame_places *at)
{
	const char *why = parse_link(reader, link, fields);

	at->ip = reader->at;
	if (!why && fields->type == htobe16(ETH_P_IP))
		why = parse_ipv4(reader, fields);
	else if (!why && fields->type == htobe16(ETH_P_IPV6))
		why = parse_ipv6(reader, fields);
	at->ports = reader->at;
	if (!why)
		why = parse_ports(reader, fields);
	at->payload = reader->at;
	return why;
}

/*
 * Any UDP traffic may use the port, so what follows need not be a tunnel, and is never malformed.
 */
static NOINLINE void parse_tunnel(struct reader reader, union frame_key *key)
{
	const uint8_t *at = take(&reader, VXLAN_HEADER_BYTES);
	struct frame_places places;

	if (!at || !field_get(at, VXLAN_HAS_VNI))
		return;
	key->layers[OUTER].parts |= HAS_VXLAN;
	memcpy(key->layers[OUTER].vni, at + 4, sizeof(key->layers[OUTER].vni));
	parse_layer(&reader, FRAME_ETHERNET, &key->layers[INNER], &places);
}

const char *frame_parse(struct frame *frame, enum frame_link link, const uint8_t *bytes,
			uint32_t length)
{
	struct reader reader = { bytes, 0, length };
	struct frame_fields *outer = &frame->key.layers[OUTER];

	frame->key.layers[OUTER] = frame->key.layers[INNER] = (struct frame_fields){ 0 };

	const char *why = parse_layer(&reader, link, outer, &frame->at);

	if (unlikely(outer->dst_port == htobe16(VXLAN_PORT)) && outer->parts & HAS_UDP)
		parse_tunnel(reader, &frame->key);
	return why;
}
