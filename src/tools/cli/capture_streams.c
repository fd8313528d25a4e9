/* iWARP in a capture: a TCP stream for each connection, with one frame of MPA's in each packet. */
#include "tools/cli/capture_file.h"

#include "proto/bytes.h"
#include "proto/checksum.h"
#include "proto/crc.h"
#include "proto/frame.h"
#include "proto/mpa.h"

#include <netinet/tcp.h>
#include <search.h>

#define CHECKSUM_AT 16
#define WINDOW_SCALE_OPTION 0x0103030e /* the largest, after a filler */

struct end {
	union ibv_gid gid;
	uint64_t port;
};

struct stream {
	struct end ends[2]; /* in the order of memcmp() */
	uint32_t sequences[2];
	bool has_begun;
};

static int compare(const void *first, const void *second)
{
	return memcmp(first, second, 2 * sizeof(struct end));
}

/* Gives the sender's index too. Returns NULL without memory. */
static struct stream *find_stream(struct capture_file *file, const struct udp_tuple *tuple,
				  unsigned *side)
{
	struct end from = { tuple->address.sgid, tuple->source_port },
		   to = { tuple->address.dgid, tuple->dest_port };

	*side = memcmp(&from, &to, sizeof(from)) > 0;

	struct stream wanted = { { *side ? to : from, *side ? from : to } },
		      **found = tfind(&wanted, &file->streams, compare);
	struct stream *stream = found ? *found : malloc(sizeof(*stream));

	if (found || !stream)
		return stream;
	*stream = wanted;
	if (tsearch(stream, &file->streams, compare))
		return stream;
	free(stream);
	return NULL;
}

/* With TH_SYN, the bytes are options. */
static void put_tcp(struct capture_file *file, struct stream *stream, unsigned side, uint8_t flags,
		    const uint8_t *bytes, size_t length, uint64_t time_ns)
{
	struct address address = { stream->ends[side].gid, stream->ends[!side].gid };
	size_t total = TCP_HEADER_BYTES + length,
	       skipped = gid_is_ipv4(&address.dgid) ? GID_IPV4_OFFSET : 0;
	uint8_t *header = capture_put_ip(file, capture_file_reserve(file), &address, IPPROTO_TCP,
					 total),
		*at = header;

	bytes_put(&at, 2, stream->ends[side].port);
	bytes_put(&at, 2, stream->ends[!side].port);
	bytes_put(&at, 4, stream->sequences[side]);
	bytes_put(&at, 4, flags & TH_ACK ? stream->sequences[!side] : 0);
	bytes_put(&at, 1, (flags & TH_SYN ? total : TCP_HEADER_BYTES) / 4 << 4);
	bytes_put(&at, 1, flags);
	bytes_put(&at, 2, UINT16_MAX);
	bytes_put(&at, 4, 0);
	at = mempcpy(at, bytes, length);
	stream->sequences[side] += flags & TH_SYN ? 1 : (uint32_t)length;

	uint64_t sum = (uint64_t)htobe16(IPPROTO_TCP) + htobe16((uint16_t)total);

	sum = checksum_add(sum, address.sgid.raw + skipped, sizeof(address.sgid) - skipped);
	sum = checksum_add(sum, address.dgid.raw + skipped, sizeof(address.dgid) - skipped);
	memcpy(header + CHECKSUM_AT, &(uint16_t){ checksum_of(sum, header, total) },
	       sizeof(uint16_t));
	capture_file_commit(file, at, time_ns);
}

static void shake_hands(struct capture_file *file, struct stream *stream, unsigned side,
			uint64_t time_ns)
{
	const __be32 option = htobe32(WINDOW_SCALE_OPTION);

	stream->has_begun = true;
	put_tcp(file, stream, side, TH_SYN, (const uint8_t *)&option, sizeof(option), time_ns);
	put_tcp(file, stream, !side, TH_SYN | TH_ACK, (const uint8_t *)&option, sizeof(option),
		time_ns);
	put_tcp(file, stream, side, TH_ACK, (const uint8_t *)&option, 0, time_ns);
}

/* Wireshark decodes only a connection whose start it has seen, so an older one gets one. */
static void make_up_start(struct capture_file *file, struct stream *stream, unsigned side,
			  const struct capture_record *record)
{
	uint8_t frame[MPA_MAX_START_BYTES];

	shake_hands(file, stream, side, record->time_ns);
	for (unsigned is_reply = 0; is_reply < 2; is_reply++)
		put_tcp(file, stream, side ^ is_reply, TH_ACK | TH_PUSH, frame,
			mpa_start_encode(&(struct mpa_start){ is_reply,
							      .wants_crc = record->has_crc,
							      .revision = 1 },
					 frame),
			record->time_ns);
}

static size_t make_fpdu(uint8_t *fpdu, const struct capture_record *record, const uint8_t *payload,
			uint32_t length)
{
	size_t header_bytes = rdmap_encode(&record->segment, fpdu + MPA_LENGTH_BYTES);
	uint8_t *at = fpdu;

	bytes_put(&at, MPA_LENGTH_BYTES, header_bytes + length);
	memset(mempcpy(at + header_bytes, payload, length), 0, 3);

	size_t end = mpa_fpdu_bytes(fpdu) - MPA_CRC_BYTES;

	bytes_set_crc(fpdu + end, record->has_crc ? crc32_castagnoli(0, fpdu, end) : 0);
	return end + MPA_CRC_BYTES;
}

void capture_add_to_stream(struct capture_file *file, struct capture_record *record,
			   const uint8_t *payload, uint32_t length)
{
	static uint8_t fpdu[MPA_MAX_FPDU_BYTES + RDMAP_MAX_HEADER_BYTES];
	unsigned side;
	struct stream *stream = find_stream(file, &record->tuple, &side);
	struct mpa_start start = { .is_reply = true };

	if (stream && record->kind == CAPTURE_SEGMENT && record->segment.opcode < RDMAP_OPCODES) {
		if (!stream->has_begun)
			make_up_start(file, stream, side, record);
		put_tcp(file, stream, side, TH_ACK | TH_PUSH, fpdu,
			make_fpdu(fpdu, record, payload, length), record->time_ns);
	} else if (stream && record->kind == CAPTURE_MPA_START) {
		if (mpa_start_decode(payload, length, &start) && !start.is_reply)
			shake_hands(file, stream, side, record->time_ns);
		if (stream->has_begun)
			put_tcp(file, stream, side, TH_ACK | TH_PUSH, payload, length,
				record->time_ns);
	}
}
