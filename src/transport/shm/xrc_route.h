/*
 * The second half of an XRC request: from its receive queue pair to the XRC SRQ's queue pair of the
 * SRQ that it names.
 */
#pragma once

#include "transport/shm/delivery.h"

/* The link of an XRC queue pair, which starts with the route of its connection. */
int xrc_route_create(struct qp *qp);
void xrc_route_disconnect(struct qp *qp);
void xrc_route_prune(struct qp *qp);
void xrc_route_destroy(struct qp *qp);

/* As delivery_perform(), on a visit aside, for a request that `target` has taken. */
int xrc_route_deliver(struct delivery *d, const struct qp_record *target);

/*
 * The same for a receive queue pair of this process, and a request made from a packet, whose
 * buffers are inline. Returns an enum qp_error, or a negative number if it must come again later.
 */
int xrc_route_respond(struct qp *qp, struct request *request, bool goes_on);
