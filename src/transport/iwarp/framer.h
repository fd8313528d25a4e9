/*
 * Wraps DDP segments in FPDUs and writes them to a stream, keeping what the stream will not take.
 */
#pragma once

#include "hca/match.h"
#include "proto/rdmap.h"
#include "util/gather.h"

struct stream_sink {
	/* Returns how many bytes it took, which is 0 if it is full, or a negative errno. */
	ssize_t (*write)(struct stream_sink *sink, const struct iovec *parts, unsigned count);
};

struct backlog {
	uint8_t *bytes; /* NULL if there is none; free() destroys it */
	size_t start, end;
	int error; /* the errno that ended the stream */
};

struct framer {
	struct stream_sink *sink;
	struct backlog *backlog;
	bool with_crc;
	struct gather gather;
};

void framer_init(struct framer *framer, struct stream_sink *sink, struct backlog *backlog,
		 bool with_crc);

/* The payload is NULL or has `segment->length` bytes, which stay in place until the release. */
void framer_add(struct framer *framer, const struct segment *segment,
		const struct scatter_list *payload);
void framer_release(struct framer *framer);

/* Writes the backlog, and then what has been added. */
void framer_flush(struct framer *framer);

static inline bool framer_is_blocked(const struct framer *framer)
{
	return framer->backlog->bytes || framer->backlog->error;
}
