/* The outer headers of captured packets: RoCEv2's, and InfiniBand's. */
#include "tools/cli/capture_file.h"

#include "abi/records.h"
#include "abi/subnet.h"
#include "proto/bytes.h"
#include "proto/crc.h"
#include "proto/ip.h"
#include "util/os.h"

#include <net/ethernet.h>

#define FIRST_SOURCE_PORT 0xc000
#define VCRC_BYTES 2
#define ERF_BYTES 16
#define ERF_INFINIBAND 21
#define ERF_LENGTH_VARIES 4

enum { NEXT_IS_BTH = 2, NEXT_IS_GRH };

/* Another host's is made up from its address. */
static uint8_t *put_mac(const struct capture_file *file, uint8_t *at, const union ibv_gid *gid)
{
	uint16_t port = fabric_find_port(file->fabric, gid);

	if (port)
		return mempcpy(at, fabric_port(file->fabric, port)->mac, ETH_ALEN);
	if (gid_is_multicast(gid) && gid_is_ipv4(gid))
		return mempcpy(
			at,
			(uint8_t[]){ 1, 0, 0x5e, gid->raw[13] & 0x7f, gid->raw[14], gid->raw[15] },
			ETH_ALEN);
	bytes_put(&at, 2, gid_is_multicast(gid) ? 0x3333 : 0x0200);
	return mempcpy(at, gid->raw + GID_IPV4_OFFSET, 4);
}

uint8_t *capture_put_ip(const struct capture_file *file, uint8_t *at, const struct address *address,
			uint8_t protocol, size_t length)
{
	bool is_ipv4 = gid_is_ipv4(&address->dgid);
	struct address shown = *address;

	shown.hop_limit = address->hop_limit ? address->hop_limit : 64;
	at = put_mac(file, put_mac(file, at, &address->dgid), &address->sgid);
	bytes_put(&at, 2, is_ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6);
	return (is_ipv4 ? ip_put_version_4 : ip_put_version_6)(at, &shown, protocol, length);
}

static uint8_t *put_roce_headers(const struct capture_file *file, uint8_t *at,
				 struct udp_tuple *tuple, size_t length)
{
	tuple->source_port = tuple->source_port ? tuple->source_port : FIRST_SOURCE_PORT;
	tuple->dest_port = ROCE_UDP_PORT; /* whichever one a fabric without an interface uses */
	at = capture_put_ip(file, at, &tuple->address, IPPROTO_UDP, UDP_HEADER_BYTES + length);
	bytes_put(&at, 2, tuple->source_port);
	bytes_put(&at, 2, tuple->dest_port);
	bytes_put(&at, 2, UDP_HEADER_BYTES + length);
	bytes_put(&at, 2, 0);
	return at;
}

/* Wireshark takes InfiniBand only inside Endace's records. */
static uint8_t *put_erf_header(uint8_t *at, uint64_t time_ns, size_t length)
{
	uint64_t time = htole64(time_ns / NS_PER_S << 32 | (time_ns % NS_PER_S << 32) / NS_PER_S);

	at = mempcpy(at, &time, sizeof(time));
	bytes_put(&at, 1, ERF_INFINIBAND);
	bytes_put(&at, 1, ERF_LENGTH_VARIES);
	bytes_put(&at, 2, ERF_BYTES + length);
	bytes_put(&at, 2, 0);
	bytes_put(&at, 2, length);
	return at;
}

static uint8_t *put_route_headers(uint8_t *at, const struct capture_record *record, size_t length)
{
	const struct address *address = &record->tuple.address;
	bool is_smp = !record->packet.dest_qpn;
	size_t routed = length + LRH_BYTES + (address->lacks_grh ? 0U : GRH_BYTES);

	at = put_erf_header(at, record->time_ns, routed + VCRC_BYTES);
	bytes_put(&at, 1, (is_smp ? VL_MANAGEMENT : address->sl % 8U) << 4);
	bytes_put(&at, 1,
		  (unsigned)address->sl << 4 | (address->lacks_grh ? NEXT_IS_BTH : NEXT_IS_GRH));
	bytes_put(&at, 2, address->dlid);
	bytes_put(&at, 2, routed / 4);
	bytes_put(&at, 2, record->slid);
	return address->lacks_grh ? at
				  : ip_put_version_6(at, address, NEXT_HEADER_INFINIBAND, length);
}

static uint8_t *put_packet(const struct capture_file *file, uint8_t *at,
			   struct capture_record *record, const uint8_t *payload)
{
	const struct packet *packet = &record->packet;
	uint8_t header[BTH_MAX_HEADER_BYTES];
	size_t header_bytes = bth_encode(packet, header),
	       padded = packet->length + bytes_padding(packet->length);
	size_t length = header_bytes + padded + ICRC_BYTES;
	bool is_infiniband = fabric_link(file->fabric)->has_subnet;

	at = is_infiniband ? put_route_headers(at, record, length)
			   : put_roce_headers(file, at, &record->tuple, length);
	at = mempcpy(at, header, header_bytes);
	memset(mempcpy(at, payload, packet->length), 0,
	       padded - packet->length + ICRC_BYTES + VCRC_BYTES);
	if (is_infiniband)
		return at + padded + ICRC_BYTES + VCRC_BYTES;
	bytes_set_crc(at + padded,
		      crc32_ieee(icrc_of_headers(&record->tuple, 0, length, header, header_bytes),
				 at, padded) ^
			      record->is_damaged);
	return at + padded + ICRC_BYTES;
}

void capture_add(struct capture_file *file, struct capture_record *record, const uint8_t *payload,
		 uint32_t length)
{
	if (record->kind == CAPTURE_SEGMENT || record->kind == CAPTURE_MPA_START) {
		capture_add_to_stream(file, record, payload, length);
		return;
	}

	uint8_t *at = capture_file_reserve(file);

	record->packet.length = length;
	capture_file_commit(file,
			    record->kind == CAPTURE_FRAME ? mempcpy(at, payload, length)
							  : put_packet(file, at, record, payload),
			    record->time_ns);
}
