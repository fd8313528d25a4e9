/* What checks and faults do to a send request before it begins. See hca/hooks.h for most. */
#pragma once

#include "diag/debug_state.h"

void gate_note_post(struct qp *qp, const struct request *request, uint32_t count);
int gate_admit(struct qp *qp, struct request *request, uint32_t count);
int gate_execute(struct qp *qp, struct request *request, bool will_sleep);
void gate_reset(struct qp *qp);

/* Needs the queue pair's lock. Runs the requests that --check is holding back. */
void gate_release(struct qp *qp);

/* The same for all. The caller may be a program's allocator, under a lock, so the wait is bounded.
 */
void gate_release_all(void);
