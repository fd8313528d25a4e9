/* What checks and faults do to a send request before it begins. See struct debug_ops for most. */
#pragma once

#include "diag/debug_state.h"

void injection_point_note_post(struct qp *qp, const struct request *request, uint32_t count);
int injection_point_admit(struct qp *qp, struct request *request, uint32_t count);
int injection_point_execute(struct qp *qp, struct request *request, bool will_sleep);
void injection_point_note_end(struct qp *qp, enum ibv_wc_status status);
void injection_point_reset(struct qp *qp);

/* Takes the queue pair's lock, and runs the requests that --check is holding back. */
void injection_point_release(struct qp *qp);

/*
 * The same for all. The caller may be a program's allocator, under a lock, so the wait is bounded.
 */
void injection_point_release_all(struct hca *hca);
