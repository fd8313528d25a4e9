/*
 * The requester's rules, for a transport that has several requests under way: when the next may
 * begin. One that ends each before the next needs none of them. request.h has the checks on a
 * request's own length and keys, which all transports share. Callers hold the queue pair's lock.
 */
#pragma once

#include "hca/sq_run.h"

/* Results beside those of enum ibv_wc_status. Any other negative number means to wait. */
#define REQUESTER_WAITS (-1)
#define REQUESTER_IS_LOCAL 1000 /* it sends nothing, and is to end as one in error does */

struct send_progress {
	bool is_new;	  /* nothing of the request has ever been sent */
	bool is_at_start; /* its first bytes are next, perhaps once more */
	uint32_t replies_due, max_replies;
};

/* For the request of that count. Returns 0 if it may be sent. */
int requester_admit(struct qp *qp, uint32_t count, struct send_progress progress);

/*
 * For a request whose admission or sending has given a positive result, once all before it are
 * complete. Returns the status that it ends with.
 */
enum ibv_wc_status requester_settle(const struct qp *qp, const struct request *request, int result);
