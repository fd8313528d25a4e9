/* One request on one visit: the responder's work, by a route that is known to be good. */
#pragma once

#include "transport/shm/connection.h"

/* Results beside those of a transport's `execute`, and VISIT_AGAIN. */
#define DROPPED (-101) /* by an unreliable responder, of which the requester does not learn */
#define REFUSED (-102) /* the caller is to apply `error` */
#define GONE (-103)    /* the responder's process has */

struct delivery {
	struct qp *qp;
	struct request *request;
	struct route *route;
	struct visit *visit;
	uint32_t source_qpn; /* for the cell */
	uint16_t slid;	     /* for a DC target's */
	bool will_sleep;
	bool goes_on;	  /* the request is the start of a send, and a longer one will resume it */
	bool drops_reply; /* as its buffers are bad; `local` is then empty */
	enum qp_error error;
	struct scatter_list local;
};

/* After the route's target has changed. Returns false if its memory cannot be mapped. */
bool delivery_restart(struct route *route);

int delivery_perform(struct delivery *d);

/* Completes the shared receive that the route holds with an error, if there is room to say so. */
void delivery_fail_receive(struct delivery *d, enum ibv_wc_status status);

/*
 * Closes a route to a target that many connections share. Its owner does not know this one, so a
 * receive that the route still holds is flushed here.
 */
void delivery_close_shared(struct qp *qp, struct route *route, uint32_t source_qpn);

/* Has the route hold a WQE of its target's shared queue. Returns 0, VISIT_AGAIN or a WAIT_. */
int delivery_claim(struct route *route, struct visit *visit);
