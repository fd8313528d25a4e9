/* The hash of receive-side scaling, as Microsoft specifies it. */
#pragma once

#include "proto/frame.h"

#include <infiniband/verbs.h>

#define TOEPLITZ_KEY_BYTES 40
#define TOEPLITZ_INPUT_BYTES 36

#define TOEPLITZ_FIELDS                                                                 \
	((uint32_t)IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_IPV6 | \
	 IBV_RX_HASH_DST_IPV6 | IBV_RX_HASH_SRC_PORT_TCP | IBV_RX_HASH_DST_PORT_TCP |   \
	 IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP | IBV_RX_HASH_INNER)

/* Beside those: both directions of a flow get the same hash. */
#define TOEPLITZ_SYMMETRIC (1U << 30)

/* What each value of each half of a byte adds to the hash. */
struct toeplitz {
	uint32_t of_nibble[2 * TOEPLITZ_INPUT_BYTES][16];
};

/* That of Microsoft's verification suite, which most drivers have used. */
extern const uint8_t toeplitz_usual_key[TOEPLITZ_KEY_BYTES];

void toeplitz_init(struct toeplitz *toeplitz, const uint8_t key[TOEPLITZ_KEY_BYTES]);

/*
 * Hashes those of the `chosen` fields that the frame has, from enum ibv_rx_hash_fields. With
 * IBV_RX_HASH_INNER, a frame that is no tunnel's gives its outer ones.
 */
uint32_t toeplitz_hash(const struct toeplitz *toeplitz, const union frame_key *key,
		       uint32_t chosen);
