/* Joins a run of TCP segments into one packet for the kernel, where they lie, as LRO does. */
#pragma once

#include "tools/nic/sender.h"

#include <sys/uio.h>

#define GRO_PACKETS 64

/* It is empty while `count` is 0. */
struct gro {
	uint32_t count, length, mss;
	bool is_tcp, is_closed;
	struct nic_packet first;
	struct iovec parts[1 + GRO_PACKETS];
};

/* Starts with any packet. `is_checked` says that it is whole, and its checksums are right. */
void gro_begin(struct gro *gro, const struct nic_packet *packet, bool is_checked);

/* For a checked packet. Returns false if it does not go on from the last. */
bool gro_append(struct gro *gro, const struct nic_packet *packet);

static inline bool gro_expects_more(const struct gro *gro)
{
	return gro->count && !gro->is_closed;
}

/* Empties it, and returns how many `parts` to write. They leave out the first `skipped` bytes. */
int gro_finish(struct gro *gro, uint32_t skipped);
