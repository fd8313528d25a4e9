/*
 * Traffic on one way through the subnet. A sender counts only here, with plain stores. It reaches
 * the ports' counters when the way changes or ends, and whenever the manager is asked for them.
 */
#pragma once

#include "abi/trace.h"
#include "ipc/session.h"

#define ROUTE_COUNTERS_IN_BLOCK 256

struct route_counter {
	struct traffic traffic; /* the sender's */
	struct trail out, back;
	struct traffic settled CACHE_ALIGNED; /* raised by compare-and-swap */
	struct route_counter *next_free;
};

static inline struct route_counter *subnet_route_counters(const struct subnet *subnet,
							  uint32_t block)
{
	return (struct route_counter *)((char *)subnet + subnet->route_counters_at) +
	       (size_t)block * ROUTE_COUNTERS_IN_BLOCK;
}

/*
 * Makes a route counter if `*counter` is NULL and there is room, and sets its ways. `back` may be
 * NULL.
 */
void route_counter_follow(struct session *session, struct route_counter **counter,
			  const struct trail *out, const struct trail *back);
void route_counter_end(struct session *session, struct route_counter **counter);

/* For the manager. With a member's ID, it takes only that one's route counters, and frees them. */
void route_counters_settle(struct subnet *subnet, uint32_t departed_id);
