/* The blocks of a pcapng file with one interface, in the host's byte order. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum pcapng_link { PCAPNG_ETHERNET = 1, PCAPNG_ERF = 197 };

/* A packet's block has this much before the packet, and less after it. */
#define PCAPNG_HEAD_BYTES 28

/* `name` is the interface's, of up to 64 bytes. Returns the length. */
size_t pcapng_start(uint8_t *to, enum pcapng_link link, const char *name);

/* Makes a block around a packet that is in its place already. Returns the block's length. */
size_t pcapng_wrap(uint8_t *block, size_t packet_bytes, uint64_t time_ns);
