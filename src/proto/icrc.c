#include "proto/icrc.h"

#include "proto/bth.h"
#include "proto/bytes.h"
#include "proto/crc.h"
#include "proto/frame.h"

#include <netinet/ip.h>

#define IPV4_ID_OFFSET 4

/* A field that routers may change. */
#define VARIANT UINT64_MAX

static void put_gid(uint8_t **at, const union ibv_gid *gid, size_t offset)
{
	memcpy(*at, gid->raw + offset, sizeof(gid->raw) - offset);
	*at += sizeof(gid->raw) - offset;
}

uint32_t icrc_of_headers(const struct udp_tuple *tuple, uint16_t ip_id, size_t length,
			 const uint8_t *header, size_t header_bytes)
{
	uint8_t covered[LRH_BYTES + IPV6_HEADER_BYTES + UDP_HEADER_BYTES + BTH_MAX_HEADER_BYTES],
		*at = covered;

	bytes_put(&at, LRH_BYTES, VARIANT); /* absent, and counted as ones */
	if (gid_is_ipv4(&tuple->address.dgid)) {
		bytes_put(&at, 2, 0x45ff);
		bytes_put(&at, 2, IPV4_HEADER_BYTES + UDP_HEADER_BYTES + length);
		bytes_put(&at, 2, ip_id);
		bytes_put(&at, 2, IP_DF);
		bytes_put(&at, 1, VARIANT);
		bytes_put(&at, 1, IPPROTO_UDP);
		bytes_put(&at, 2, VARIANT);
		put_gid(&at, &tuple->address.sgid, GID_IPV4_OFFSET);
		put_gid(&at, &tuple->address.dgid, GID_IPV4_OFFSET);
	} else {
		bytes_put(&at, 4, 0x6fffffff);
		bytes_put(&at, 2, UDP_HEADER_BYTES + length);
		bytes_put(&at, 1, IPPROTO_UDP);
		bytes_put(&at, 1, VARIANT);
		put_gid(&at, &tuple->address.sgid, 0);
		put_gid(&at, &tuple->address.dgid, 0);
	}
	bytes_put(&at, 2, tuple->source_port);
	bytes_put(&at, 2, tuple->dest_port);
	bytes_put(&at, 2, UDP_HEADER_BYTES + length);
	bytes_put(&at, 2, VARIANT);
	memcpy(at, header, header_bytes);
	at[BTH_QPN_OFFSET] = (uint8_t)VARIANT;
	return crc32_ieee(0, covered, (size_t)(at - covered) + header_bytes);
}

bool icrc_check(const struct udp_tuple *tuple, uint16_t likely_ip_id, const uint8_t *bytes,
		size_t length)
{
	size_t end = length - ICRC_BYTES;
	uint32_t crc = icrc_of_headers(tuple, likely_ip_id, length, bytes, BTH_BYTES);
	uint32_t difference =
		crc32_ieee(crc, bytes + BTH_BYTES, end - BTH_BYTES) ^ bytes_get_crc(bytes + end);

	if (!difference || !gid_is_ipv4(&tuple->address.dgid))
		return !difference;
	return crc32_trace_back(difference, (uint32_t)(IPV4_HEADER_BYTES - IPV4_ID_OFFSET +
						       UDP_HEADER_BYTES + end)) <= UINT16_MAX;
}
