/* Messages on the socket that stands for a umad device: a header, and a MAD of any length. */
#pragma once

#include "util/util.h"

#include <rdma/ib_user_mad.h>
#include <sys/types.h>

#define UMAD_HEADER_BYTES sizeof(struct ib_user_mad_hdr)
#define UMAD_MAX_AGENTS 32

/* A longer message has only this much on the socket, and the rest in a file that comes along. */
#define UMAD_INLINE_BYTES 4096

/* The header's length is that of the whole message. Returns 0 or a negative errno. */
int umad_put(int socket, const struct ib_user_mad_hdr *header, const void *mad);

/* Reads what did not fit from the file, into a message that has room for its header's length. */
int umad_take_rest(int file, struct ib_user_mad_hdr *message);
