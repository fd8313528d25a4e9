#include "proto/icmp.h"

#include "proto/bytes.h"
#include "proto/checksum.h"
#include "proto/offload.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define ICMP_HEADER_BYTES 8
#define HOP_LIMIT 64

/* An error is never answered by another. */
static bool deserves_error(const struct frame *frame, const uint8_t *bytes, uint32_t length)
{
	const struct frame_fields *fields = &frame->key.layers[OUTER];

	if (fields->protocol != IPPROTO_ICMP && fields->protocol != IPPROTO_ICMPV6)
		return fields->parts & HAS_IP;
	return frame->at.ports < length &&
	       bytes[frame->at.ports] ==
		       (fields->protocol == IPPROTO_ICMP ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
}

/* It is from the packet's destination, since the kernel takes nothing in from its own address. */
uint32_t icmp_unreachable(const struct frame *frame, const uint8_t *bytes, uint32_t length,
			  uint8_t error[ICMP_ERROR_BYTES])
{
	const struct frame_fields *fields = &frame->key.layers[OUTER];
	bool is_ipv4 = fields->parts & HAS_IPV4;
	size_t address_bytes = is_ipv4 ? 4 : sizeof(fields->src_ip);
	struct frame own = { .key = frame->key,
			     .at.ports = is_ipv4 ? IPV4_HEADER_BYTES : IPV6_HEADER_BYTES };
	uint32_t quoted = (uint32_t)min_u64(
		length - frame->at.ip, ICMP_ERROR_BYTES - IPV6_HEADER_BYTES - ICMP_HEADER_BYTES);
	uint32_t end = own.at.ports + ICMP_HEADER_BYTES + quoted;
	uint8_t *at = error, *icmp = error + own.at.ports;

	if (!deserves_error(frame, bytes, length))
		return 0;
	own.key.layers[OUTER].parts &= HAS_IP;
	own.key.layers[OUTER].protocol = IPPROTO_ICMPV6;
	if (is_ipv4) {
		bytes_put(&at, 8, 0x45ULL << 56);
		bytes_put(&at, 4, HOP_LIMIT << 24 | IPPROTO_ICMP << 16);
	} else {
		bytes_put(&at, 8, 6ULL << 60 | IPPROTO_ICMPV6 << 8 | HOP_LIMIT);
	}
	at = mempcpy(mempcpy(at, fields->dst_ip, address_bytes), fields->src_ip, address_bytes);
	bytes_put(&at, 1, is_ipv4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH);
	bytes_put(&at, 7, (uint64_t)(is_ipv4 ? ICMP_HOST_UNREACH : ICMP6_DST_UNREACH_ADDR) << 48);
	memcpy(at, bytes + frame->at.ip, quoted);
	offload_set_end(&own, error, end);
	offload_fill_ip(&own, error);

	uint16_t checksum =
		checksum_of(is_ipv4 ? 0 : offload_pseudo_sum(&own, end), icmp, end - own.at.ports);

	memcpy(icmp + 2, &checksum, sizeof(checksum));
	return end;
}
