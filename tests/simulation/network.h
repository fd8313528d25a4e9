/* A network on a fake clock, between ends 0 and 1, that loses, repeats, delays and reorders. */
#pragma once

#include "util/list.h"

struct parcel {
	struct list node;
	uint64_t due_ns;
	unsigned to;
	size_t length;
	uint8_t bytes[];
};

struct fake_network {
	uint64_t now_ns, random;
	uint32_t loss, duplication, reordering; /* in a hundred */
	uint64_t delay_ns;
	struct list parcels; /* soonest first */
};

/* A perfect network, for the caller to spoil. */
void network_init(struct fake_network *network, uint64_t seed);
void network_send(struct fake_network *network, unsigned to, const void *bytes, size_t length);

/*
 * Moves the clock to the next arrival and returns it, for the caller to free. If none comes before
 * `deadline_ns`, it moves the clock there and returns NULL.
 */
struct parcel *network_wait(struct fake_network *network, uint64_t deadline_ns);
