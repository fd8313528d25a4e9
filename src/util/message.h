/* Messages with descriptors on a Unix sequenced-packet socket. */
#pragma once

#include "util/util.h"

#include <sys/types.h>

#define MESSAGE_MAX_FDS 4

struct message_fds {
	unsigned count;
	int fd[MESSAGE_MAX_FDS];
};

/* `fds` may be NULL. Returns 0 or a negative errno, and never raises SIGPIPE. */
int message_send(int socket, const void *data, size_t length, const struct message_fds *fds);

/*
 * Returns the length, 0 when the other side has gone, or a negative errno: -EMSGSIZE if the message
 * was longer than `size`, -EMFILE if its descriptors did not fit. The caller owns the descriptors.
 */
ssize_t message_receive(int socket, void *data, size_t size, struct message_fds *fds);

/* Gives the caller descriptor `index`, or -1 if there is none. */
int message_take_fd(struct message_fds *fds, unsigned index);

/* Closes those that were not taken. */
void message_close_fds(struct message_fds *fds);
