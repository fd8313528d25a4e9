/* Which thread of the fabric has last been spinning on each CPU. */
#pragma once

#include "abi/fabric.h"

#include <sched.h>

/* `thread` is any name for this one. Returns when another was last seen here, or 0. */
static inline uint64_t spinners_show(struct fabric *fabric, uint64_t thread, uint64_t now_ns)
{
	struct spinner *last = &fabric->spinners[(unsigned)sched_getcpu() % SPINNERS];
	uint64_t seen_ns = load_relaxed(&last->thread) != thread ? load_relaxed(&last->seen_ns) : 0;

	store_relaxed(&last->thread, thread);
	store_relaxed(&last->seen_ns, now_ns);
	return seen_ns;
}
