/*
 * What a bad network does to a request. Shared memory and TCP lose nothing, so a lost packet there
 * is the retry that it would have cost. RoCE's packets are really lost, in
 * transport/roce/udp_debug.c.
 */
#pragma once

#include "diag/debug_state.h"

/* For the debug state's candidate. Returns 0 once it has passed, WAIT_TIME, or its status. */
typedef int impairment(struct qp *qp, const struct request *request,
		       struct fault_context *fault_context);

impairment impair_delay, impair_rate, impair_receive, impair_packets;
