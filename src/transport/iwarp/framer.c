#include "transport/iwarp/framer.h"

#include "proto/crc.h"
#include "proto/mpa.h"

#define END_BYTES (MPA_LENGTH_BYTES + RDMAP_MAX_HEADER_BYTES + 3 + MPA_CRC_BYTES)

void framer_init(struct framer *framer, struct stream_sink *sink, struct backlog *backlog,
		 bool with_crc)
{
	framer->sink = sink;
	framer->backlog = backlog;
	framer->with_crc = with_crc;
	gather_init(&framer->gather);
}

static size_t write_parts(struct framer *framer, const struct iovec *parts, unsigned count)
{
	ssize_t written = framer->sink->write(framer->sink, parts, count);

	if (written < 0)
		framer->backlog->error = (int)-written;
	return written < 0 ? 0 : (size_t)written;
}

static void keep(struct backlog *backlog, const struct gather *gather, size_t skip)
{
	size_t total = 0;

	for (uint32_t i = 0; i < gather->count; i++)
		total += gather->parts[i].iov_len;
	if (total == skip)
		return;

	uint8_t *bytes = realloc(backlog->bytes, backlog->end + total - skip);

	if (!bytes) {
		backlog->error = ENOMEM;
		return;
	}
	backlog->bytes = bytes;
	for (uint32_t i = 0; i < gather->count; i++) {
		size_t skipped = min_u64(skip, gather->parts[i].iov_len);
		size_t length = gather->parts[i].iov_len - skipped;

		memcpy(bytes + backlog->end, (char *)gather->parts[i].iov_base + skipped, length);
		backlog->end += length;
		skip -= skipped;
	}
}

void framer_flush(struct framer *framer)
{
	struct backlog *backlog = framer->backlog;
	struct gather *gather = &framer->gather;
	size_t written = 0;

	if (backlog->bytes && !backlog->error) {
		struct iovec rest = { backlog->bytes + backlog->start,
				      backlog->end - backlog->start };

		backlog->start += write_parts(framer, &rest, 1);
		if (backlog->start == backlog->end) {
			free(backlog->bytes);
			*backlog = (struct backlog){ 0 };
		}
	}
	if (gather->count && !framer_is_blocked(framer))
		written = write_parts(framer, gather->parts, gather->count);
	if (!backlog->error)
		keep(backlog, gather, written);
	gather_clear(gather);
}

void framer_release(struct framer *framer)
{
	if (framer->gather.borrows)
		framer_flush(framer);
}

void framer_add(struct framer *framer, const struct segment *segment,
		const struct scatter_list *payload)
{
	static const uint8_t zeros[3];
	struct gather *gather = &framer->gather;
	uint8_t header[MPA_LENGTH_BYTES + RDMAP_MAX_HEADER_BYTES], *at = header;
	size_t header_bytes = MPA_LENGTH_BYTES + rdmap_encode(segment, header + MPA_LENGTH_BYTES);
	uint32_t pieces = payload ? payload->count : 0, crc = 0;
	uint32_t padding = bytes_padding(header_bytes + segment->length);

	if (!gather_has_room(gather, END_BYTES, segment->length, pieces))
		framer_flush(framer);
	bytes_put(&at, MPA_LENGTH_BYTES, header_bytes - MPA_LENGTH_BYTES + segment->length);
	memcpy(gather_reserve(gather, header_bytes), header, header_bytes);
	if (framer->with_crc)
		crc = crc32_castagnoli(0, header, header_bytes);
	for (uint32_t i = 0; i < pieces; i++) {
		struct iovec piece = span_iovec(payload->spans[i]);

		/* A wrong CRC ends the connection, so no buffer is trusted to keep still. */
		const void *bytes = gather_add(gather, piece, segment->length, framer->with_crc);

		if (framer->with_crc)
			crc = crc32_castagnoli(crc, bytes, piece.iov_len);
	}
	if (framer->with_crc && padding)
		crc = crc32_castagnoli(crc, zeros, padding);
	at = gather_reserve(gather, padding + MPA_CRC_BYTES);
	memset(at, 0, padding);
	bytes_set_crc(at + padding, crc);
}
