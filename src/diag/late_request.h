/* A datagram or a frame on shared memory that the next overtakes. Under the queue pair's lock. */
#pragma once

#include "diag/debug_state.h"

/* Keeps a copy of the request. Returns false if it cannot. */
bool late_request_hold(struct qp *qp, struct request *request);

/* These return 0 or an enum sq_wait. The second goes on only with one that has had to wait. */
int late_request_send(struct qp *qp, bool will_sleep);
int late_request_finish(struct qp *qp, bool will_sleep);

void late_request_drop(struct qp *qp);

/* Needs the adapter lock instead. Sends those whose time has come, and returns the next. */
uint64_t late_requests_serve(struct hca *hca);
