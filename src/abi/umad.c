#include "abi/umad.h"

#include "util/message.h"
#include "util/os.h"

#define INLINE_MAD_BYTES (UMAD_INLINE_BYTES - UMAD_HEADER_BYTES)

int umad_put(int socket, const struct ib_user_mad_hdr *header, const void *mad)
{
	size_t length = min_u64(header->length, UMAD_INLINE_BYTES), rest = header->length - length;
	struct message_fds fds = { rest > 0,
				   { rest ? os_create_shared("softhca-mad", rest) : -1 } };
	char message[UMAD_INLINE_BYTES];
	int ret = -ENOMEM;

	memcpy(mempcpy(message, header, sizeof(*header)), mad, length - sizeof(*header));
	if (!rest ||
	    pwrite(fds.fd[0], (const char *)mad + INLINE_MAD_BYTES, rest, 0) == (ssize_t)rest)
		ret = message_send(socket, message, length, &fds);
	message_close_fds(&fds);
	return ret;
}

int umad_take_rest(int file, struct ib_user_mad_hdr *message)
{
	size_t rest = message->length - min_u64(message->length, UMAD_INLINE_BYTES);

	return !rest || pread(file, (char *)message + UMAD_INLINE_BYTES, rest, 0) == (ssize_t)rest
		       ? 0
		       : -EIO;
}
