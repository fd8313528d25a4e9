#include "tools/cli/capture_file.h"

#include "proto/pcapng.h"

#include <unistd.h>

#define MAX_BLOCK_BYTES (CAPTURE_MAX_PAYLOAD + KIB)

void capture_file_start(struct capture_file *file)
{
	file->used = pcapng_start(
		file->buffer, fabric_link(file->fabric)->has_subnet ? PCAPNG_ERF : PCAPNG_ETHERNET,
		file->fabric->settings.name);
	capture_file_flush(file);
}

void capture_file_flush(struct capture_file *file)
{
	for (size_t done = 0; done < file->used && !file->error;) {
		ssize_t length = write(file->fd, file->buffer + done, file->used - done);

		if (length >= 0) {
			done += (size_t)length;
			continue;
		}
		file->error = errno;
		if (done && ftruncate(file->fd, (off_t)file->written_bytes))
			break; /* a pipe keeps its part of a block */
	}
	file->written_bytes += file->used;
	file->used = 0;
}

uint8_t *capture_file_reserve(struct capture_file *file)
{
	if (file->used + MAX_BLOCK_BYTES > sizeof(file->buffer))
		capture_file_flush(file);
	return file->buffer + file->used + PCAPNG_HEAD_BYTES;
}

void capture_file_commit(struct capture_file *file, const uint8_t *end, uint64_t time_ns)
{
	uint8_t *block = file->buffer + file->used;

	file->used += pcapng_wrap(block, (size_t)(end - block) - PCAPNG_HEAD_BYTES, time_ns);
	file->packets++;
}
