/*
 * Port counters. The fast path counts only in the record of the queue pair that does the work, and
 * readers add those up for both ports of each connection.
 */
#pragma once

#include "ipc/arena.h"

/* Traffic by port ID. */
struct port_traffic {
	struct traffic of[MAX_ADAPTERS * MAX_PORTS + 1];
};

void traffic_count_error(struct fabric *fabric, struct qp_record *record);

/* A run, or if that is 0 a host. */
struct totals_scope {
	uint32_t run, host;
};

/* Adds what a member's queue pairs have not yet retired. */
void traffic_add_totals(struct totals *sum, const struct fabric *fabric, struct arena *arena,
			struct totals_scope scope);

/* Moves a queue pair's counts into the totals of its ports, runs and hosts. */
void traffic_retire(struct fabric *fabric, struct qp_record *record);
void traffic_retire_all(struct fabric *fabric, struct arena *arena);

/*
 * Starts a sum with what has been retired; then add each member's arena. The sum may lack a queue
 * pair if the fabric's `retirements` has changed meanwhile.
 */
void traffic_sum_start(struct port_traffic *sum, struct fabric *fabric);
void traffic_sum_add(struct port_traffic *sum, struct arena *arena);
