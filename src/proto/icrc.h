/* RoCEv2's invariant CRC (IBTA annex 17), which covers the IP and UDP headers too. */
#pragma once

#include "util/gid.h"

/* The parts of those headers that a socket can know. Ports are in host order. */
struct udp_tuple {
	struct address address;
	uint16_t source_port, dest_port;
};

static inline struct udp_tuple udp_tuple_reversed(const struct udp_tuple *tuple)
{
	return (struct udp_tuple){ { tuple->address.dgid, tuple->address.sgid },
				   tuple->dest_port,
				   tuple->source_port };
}

/*
 * The CRC up to the end of the transport headers, for crc32_ieee() to carry on. `length` is that of
 * the whole UDP payload. An IPv4 header has `ip_id`, no options, and the DF flag.
 */
uint32_t icrc_of_headers(const struct udp_tuple *tuple, uint16_t ip_id, size_t length,
			 const uint8_t *header, size_t header_bytes);

/*
 * Checks a UDP payload of at least a BTH and an ICRC. A socket does not show the IPv4 ID, so any
 * will do, which leaves 16 check bits. It is quickest if the ID was `likely_ip_id`.
 */
bool icrc_check(const struct udp_tuple *tuple, uint16_t likely_ip_id, const uint8_t *bytes,
		size_t length);
