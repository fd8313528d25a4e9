/*
 * Traffic on one way through the subnet. A sender counts only here, with plain stores. It reaches
 * the ports' counters when the way changes or ends, and whenever the manager is asked for them.
 */
#pragma once

#include "abi/trace.h"

#define FLOWS_IN_BLOCK 256

struct flow {
	struct traffic traffic; /* the sender's */
	struct trail out, back;
	struct traffic settled CACHE_ALIGNED; /* raised by compare-and-swap */
	struct flow *next_free;
};

static inline struct flow *subnet_flows(const struct subnet *subnet, uint32_t block)
{
	return (struct flow *)((char *)subnet + subnet->flows_at) + (size_t)block * FLOWS_IN_BLOCK;
}

/* Makes a flow if `*flow` is NULL and there is room, and sets its ways. `back` may be NULL. */
void flow_follow(struct flow **flow, const struct trail *out, const struct trail *back);
void flow_end(struct flow **flow);

/* For the manager. With a member's ID, it takes only that one's flows, and frees them. */
void flows_settle(struct subnet *subnet, uint32_t departed_id);

/* In the child of a fork. */
void flow_forget(void);
