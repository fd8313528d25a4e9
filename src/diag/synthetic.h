/* What goes by shared memory, as the packets that a capture would have seen on a cable. */
#pragma once

#include "diag/debug_state.h"

/* Does what sq_perform() does, for a connection that has a debug state. */
int synthesize_perform(struct qp *qp, struct request *request, bool will_sleep);

/* See struct debug_ops. */
void synthesize_datagram(struct qp *qp, struct request *request);
void synthesize_segment(const struct qp *qp, const struct segment *segment,
			const struct scatter_list *payload, bool is_inbound);

/* For synthetic.c: an iWARP request, and the response to one that has succeeded. */
void synthesize_iwarp_request(struct qp *qp, struct request *request);
void synthesize_iwarp_response(struct qp *qp, struct request *request);
