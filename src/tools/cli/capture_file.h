/* A capture's file. Only whole blocks are written, so it can be read at any time. */
#pragma once

#include "ipc/capture_feed.h"

#define CAPTURE_BUFFER_BYTES MIB

struct capture_file {
	struct fabric *fabric;
	int fd;
	int error; /* the errno that has ended the writing */
	uint64_t packets, written_bytes;
	void *streams; /* for capture_streams.c */
	size_t used;
	uint8_t buffer[CAPTURE_BUFFER_BYTES];
};

void capture_file_start(struct capture_file *file);
void capture_file_flush(struct capture_file *file);

/* Gives room for a packet with the longest payload. capture_file_commit() takes its end. */
uint8_t *capture_file_reserve(struct capture_file *file);
void capture_file_commit(struct capture_file *file, const uint8_t *end, uint64_t time_ns);

/* capture_packets.c */

/* Adds what a record stands for. */
void capture_add(struct capture_file *file, struct capture_record *record, const uint8_t *payload,
		 uint32_t length);

/* Writes the Ethernet and IP headers of `length` bytes of a protocol, and returns their end. */
uint8_t *capture_put_ip(const struct capture_file *file, uint8_t *at, const struct address *address,
			uint8_t protocol, size_t length);

/* capture_streams.c */

void capture_add_to_stream(struct capture_file *file, struct capture_record *record,
			   const uint8_t *payload, uint32_t length);
