#include "proto/neighbour.h"

#include "proto/checksum.h"
#include "proto/fields.h"
#include "proto/offload.h"

#include <linux/if_ether.h>
#include <net/if_arp.h>
#include <netinet/icmp6.h>

#define ND_BYTES 24
#define ND_HOP_LIMIT 255
#define ND_SOLICITED 0x40000000U
#define ND_OVERRIDE 0x20000000U

static void put_bytes(uint8_t **at, const void *from, size_t count)
{
	memcpy(*at, from, count);
	*at += count;
}

static const struct link {
	uint32_t header_bytes, address_bytes, hardware;
	uint32_t option_padding; /* before the address, in an option of neighbour discovery */
} links[] = {
	[FRAME_ETHERNET] = { ETHERNET_HEADER_BYTES, MAC_BYTES, ARPHRD_ETHER },
	[FRAME_IPOIB] = { IPOIB_HEADER_BYTES, IPOIB_ADDRESS_BYTES, ARPHRD_INFINIBAND, 2 },
};

/* The hardware type, the protocol, and the lengths of their addresses. */
static uint64_t arp_kind(enum frame_link link)
{
	return (uint64_t)links[link].hardware << 32 | ETH_P_IP << 16 |
	       links[link].address_bytes << 8 | 4;
}

static uint32_t option_bytes(enum frame_link link)
{
	return 2 + links[link].option_padding + links[link].address_bytes;
}

static void put_address(enum frame_link link, uint8_t **at, const struct link_address *address)
{
	if (link == FRAME_ETHERNET) {
		put_bytes(at, address->mac, MAC_BYTES);
		return;
	}
	bytes_put(at, 4, address->qpn);
	put_bytes(at, &address->gid, sizeof(address->gid));
}

/* On IPoIB the first byte has flags, which are of connected mode. */
static struct link_address take_address(enum frame_link link, const uint8_t **at)
{
	struct link_address address = { link == FRAME_IPOIB ? field_get(*at, FIELD(8, 24)) : 0 };

	if (link == FRAME_IPOIB)
		memcpy(&address.gid, *at + 4, sizeof(address.gid));
	else
		memcpy(address.mac, *at, MAC_BYTES);
	*at += links[link].address_bytes;
	return address;
}

struct link_address_text ipoib_address_text(const struct link_address *address)
{
	struct link_address_text text;
	uint8_t bytes[IPOIB_ADDRESS_BYTES], *at = bytes;

	put_address(FRAME_IPOIB, &at, address);
	for (size_t i = 0, used = 0; i < sizeof(bytes); i++)
		used += (size_t)snprintf(text.text + used, sizeof(text.text) - used,
					 i ? ":%02x" : "%02x", bytes[i]);
	return text;
}

union ibv_gid neighbour_asked_at(const union ibv_gid *ip)
{
	if (gid_is_ipv4(ip))
		return gid_from_ipv4(INADDR_BROADCAST);
	return (union ibv_gid){ { 0xff, 2, [11] = 1, 0xff, ip->raw[13], ip->raw[14],
				  ip->raw[15] } };
}

static enum neighbour_verdict decode_arp(enum frame_link link, const uint8_t *at, uint32_t length,
					 struct neighbour_message *message)
{
	if (length < 16 + 2 * links[link].address_bytes || bytes_take(&at, 6) != arp_kind(link))
		return NEIGHBOUR_MALFORMED;

	uint64_t operation = bytes_take(&at, 2);

	message->asks = operation == ARPOP_REQUEST;
	message->address = take_address(link, &at);
	message->sender = gid_from_ipv4(htobe32(bytes_take32(&at)));
	at += links[link].address_bytes;
	message->target = gid_from_ipv4(htobe32(bytes_take32(&at)));
	return message->asks || operation == ARPOP_REPLY ? NEIGHBOUR_FOUND : NEIGHBOUR_MALFORMED;
}

/* RFC 4861, 7.1. */
static enum neighbour_verdict decode_nd(enum frame_link link, const struct frame *frame,
					const uint8_t *bytes, uint32_t length,
					struct neighbour_message *message)
{
	const struct frame_fields *ip = &frame->key.layers[OUTER];
	uint32_t end = offload_packet_end(frame, bytes), at = frame->at.ports;

	message->asks = bytes[at] == ND_NEIGHBOR_SOLICIT;
	if (end > length || end < at + ND_BYTES || ip->ttl != ND_HOP_LIMIT || bytes[at + 1] ||
	    checksum_of(offload_pseudo_sum(frame, end), bytes + at, end - at))
		return NEIGHBOUR_MALFORMED;
	memcpy(&message->sender, message->asks ? ip->src_ip : bytes + at + 8,
	       sizeof(union ibv_gid));
	memcpy(&message->target, message->asks ? bytes + at + 8 : ip->dst_ip,
	       sizeof(union ibv_gid));
	for (at += ND_BYTES; at < end; at += 8U * bytes[at + 1]) {
		if (end - at < 8 || !bytes[at + 1] || 8U * bytes[at + 1] > end - at)
			return NEIGHBOUR_MALFORMED;
		if (bytes[at] != (message->asks ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR))
			continue;
		if (8U * bytes[at + 1] != option_bytes(link))
			return NEIGHBOUR_MALFORMED;
		message->address = take_address(
			link, &(const uint8_t *){ bytes + at + 2 + links[link].option_padding });
	}
	return gid_is_ipv4(&message->sender) || gid_is_ipv4(&message->target) ? NEIGHBOUR_MALFORMED
									      : NEIGHBOUR_FOUND;
}

enum neighbour_verdict neighbour_decode(enum frame_link link, const struct frame *frame,
					const uint8_t *bytes, uint32_t length,
					struct neighbour_message *message)
{
	const struct frame_fields *fields = &frame->key.layers[OUTER];
	uint32_t at = frame->at.ports;

	*message = (struct neighbour_message){ 0 };
	if (fields->type == htobe16(ETH_P_ARP))
		return decode_arp(link, bytes + at, length - at, message);
	if (fields->protocol == IPPROTO_ICMPV6 && fields->parts & HAS_IPV6 && at < length &&
	    (bytes[at] == ND_NEIGHBOR_SOLICIT || bytes[at] == ND_NEIGHBOR_ADVERT))
		return decode_nd(link, frame, bytes, length, message);
	return NEIGHBOUR_NONE;
}

static uint8_t *encode_arp(enum frame_link link, const struct neighbour_message *message,
			   const struct link_address *peer, uint8_t *at)
{

	bytes_put(&at, 6, arp_kind(link));
	bytes_put(&at, 2, message->asks ? ARPOP_REQUEST : ARPOP_REPLY);
	put_address(link, &at, &message->address);
	put_bytes(&at, message->sender.raw + GID_IPV4_OFFSET, 4);
	put_address(link, &at, peer ? peer : &(struct link_address){ 0 });
	put_bytes(&at, message->target.raw + GID_IPV4_OFFSET, 4);
	return at;
}

static uint8_t *encode_nd(enum frame_link link, const struct neighbour_message *message,
			  uint8_t *bytes)
{
	union ibv_gid to = message->asks ? neighbour_asked_at(&message->target) : message->target;
	uint8_t *at = bytes + links[link].header_bytes, *icmp = at + IPV6_HEADER_BYTES;
	struct frame frame;

	bytes_put(&at, 4, 6U << 28);
	bytes_put(&at, 4,
		  (ND_BYTES + option_bytes(link)) << 16 | IPPROTO_ICMPV6 << 8 | ND_HOP_LIMIT);
	put_bytes(&at, &message->sender, sizeof(to));
	put_bytes(&at, &to, sizeof(to));
	bytes_put(&at, 1, message->asks ? ND_NEIGHBOR_SOLICIT : ND_NEIGHBOR_ADVERT);
	bytes_put(&at, 7,
		  message->asks ? 0 : ND_OVERRIDE | (gid_is_multicast(&to) ? 0 : ND_SOLICITED));
	put_bytes(&at, message->asks ? &message->target : &message->sender, sizeof(to));
	bytes_put(&at, 1, message->asks ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR);
	bytes_put(&at, 1, option_bytes(link) / 8);
	if (links[link].option_padding)
		bytes_put(&at, 2, 0);
	put_address(link, &at, &message->address);
	frame_parse(&frame, link, bytes, (uint32_t)(at - bytes));

	uint16_t checksum = checksum_of(offload_pseudo_sum(&frame, (uint32_t)(at - bytes)), icmp,
					(size_t)(at - icmp));

	memcpy(icmp + 2, &checksum, sizeof(checksum));
	return at;
}

uint32_t neighbour_encode(enum frame_link link, const struct neighbour_message *message,
			  const struct link_address *peer, uint8_t bytes[NEIGHBOUR_MESSAGE_BYTES])
{
	bool is_arp = gid_is_ipv4(&message->target);
	uint8_t *at = bytes;

	if (link == FRAME_ETHERNET) {
		put_address(link, &at, peer);
		put_address(link, &at, &message->address);
	}
	bytes_put(&at, 2, is_arp ? ETH_P_ARP : ETH_P_IPV6);
	if (link == FRAME_IPOIB)
		bytes_put(&at, 2, 0);
	return (uint32_t)((is_arp ? encode_arp(link, message, peer, at)
				  : encode_nd(link, message, bytes)) -
			  bytes);
}
