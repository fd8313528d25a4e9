#include "proto/ip.h"

#include "proto/checksum.h"

#include <netinet/ip.h>

uint8_t *ip_put_version_4(uint8_t *at, const struct address *address, uint8_t protocol,
			  size_t length)
{
	struct iphdr header = { .version = 4,
				.ihl = sizeof(header) / 4,
				.tos = address->traffic_class,
				.tot_len = htobe16((uint16_t)(sizeof(header) + length)),
				.frag_off = htobe16(IP_DF),
				.ttl = address->hop_limit,
				.protocol = protocol };

	memcpy(&header.saddr, &address->sgid.raw[GID_IPV4_OFFSET], sizeof(header.saddr));
	memcpy(&header.daddr, &address->dgid.raw[GID_IPV4_OFFSET], sizeof(header.daddr));
	header.check = checksum_of(0, &header, sizeof(header));
	return mempcpy(at, &header, sizeof(header));
}

uint8_t *ip_put_version_6(uint8_t *at, const struct address *address, uint8_t protocol,
			  size_t length)
{
	struct ibv_grh header = { htobe32(6U << 28 | (uint32_t)address->traffic_class << 20 |
					  address->flow_label),
				  htobe16((uint16_t)length),
				  protocol,
				  address->hop_limit,
				  address->sgid,
				  address->dgid };

	return mempcpy(at, &header, sizeof(header));
}

bool ip_mark_congestion(uint8_t *frame, size_t length)
{
	struct frame parsed;

	if (frame_parse(&parsed, FRAME_ETHERNET, frame, (uint32_t)length) ||
	    !IPTOS_ECN(parsed.key.layers[OUTER].tos))
		return false;

	uint8_t *header = frame + parsed.at.ip;

	if (parsed.key.layers[OUTER].parts & HAS_IPV6) {
		header[1] |= IPTOS_ECN_CE << 4;
		return true;
	}
	header[offsetof(struct iphdr, tos)] |= IPTOS_ECN_CE;
	memset(header + offsetof(struct iphdr, check), 0, sizeof(uint16_t));
	memcpy(header + offsetof(struct iphdr, check),
	       &(uint16_t){ checksum_of(0, header, (size_t)(header[0] & 0xf) * 4) },
	       sizeof(uint16_t));
	return true;
}
