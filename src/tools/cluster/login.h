/*
 * What `softhca on` and the cluster's first process say to each other. The request comes with the
 * three standard streams and a file of strings: the directory, the arguments and the environment.
 * The caller then sends the number of each signal, and gets one reply.
 */
#pragma once

#include <stdint.h>

#define LOGIN_FD_STRINGS 3
#define LOGIN_FDS 4

struct login_request {
	uint32_t host, argument_count, umask;
	uint32_t has_terminal; /* its input is one that was made for it */
};

struct login_reply {
	int32_t status; /* as wait() gives it */
	int32_t error;	/* an errno: EHOSTDOWN if the host is off */
};
