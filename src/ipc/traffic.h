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

/* Moves a queue pair's counts into its ports' totals. */
void traffic_retire(struct fabric *fabric, struct qp_record *record);
void traffic_retire_all(struct fabric *fabric, struct arena *arena);

/*
 * Starts a sum with what has been retired; then add each member's arena. The sum may lack a queue
 * pair if the fabric's `retirements` has changed meanwhile.
 */
void traffic_sum_start(struct port_traffic *sum, struct fabric *fabric);
void traffic_sum_add(struct port_traffic *sum, struct arena *arena);
