/* What the general and the express way of a same-host connection share. */
#pragma once

#include "transport/shm/route.h"

/* See struct transport. */
int connection_execute(struct qp *qp, struct request *request, bool will_sleep);
bool connection_express(struct qp *qp, struct request_head head, const struct ibv_sge *buffer,
			struct remote_address remote);

/* For a target with a receive queue of its own. Returns 0, VISIT_AGAIN or a WAIT_. */
static ALWAYS_INLINE int connection_find_receive(struct route *route, struct visit *visit)
{
	if (likely(route->taken != route->posted))
		return 0;
	int result = route_fetch(route, visit, route->taken);

	route->posted = load_acquire(&route->rq->posted);
	return result ?: route->taken != route->posted ? 0 : WAIT_RECEIVE;
}

/* On a visit: whether nothing has changed at the target, or on the way there. */
static ALWAYS_INLINE bool connection_is_current(const struct qp *qp, const struct route *route)
{
	return route_is_current(route) &&
	       likely(qp->generation == load_acquire(&qp->session->fabric->generation));
}

static ALWAYS_INLINE void connection_count(struct traffic *traffic, uint32_t length,
					   uint32_t packets, bool comes_back)
{
	if (comes_back) {
		counter_add(&traffic->out_packets, 1);
		counter_add(&traffic->in_bytes, length);
		counter_add(&traffic->in_packets, packets);
	} else {
		counter_add(&traffic->out_bytes, length);
		counter_add(&traffic->out_packets, packets);
	}
}

/* Counts as if the message had gone in packets, which is also how PSNs advance. */
static ALWAYS_INLINE void connection_count_message(struct qp *qp, const struct route *route,
						   uint32_t length, bool comes_back)
{
	uint32_t packets = length ? ((length - 1) >> mtu_shift(qp->attr.path_mtu)) + 1 : 1;

	connection_count(&qp->record->traffic, length, packets, comes_back);
	if (route->route_counter)
		connection_count(&route->route_counter->traffic, length, packets, comes_back);
	qp->sq.psn += packets;
}

static ALWAYS_INLINE void connection_account(struct qp *qp, uint32_t length, bool comes_back,
					     bool delivered)
{
	struct route *route = qp->routes;

	connection_count_message(qp, route, length, comes_back);
	if (delivered) {
		route->psn = qp->sq.psn;
		store_relaxed(
			&route->target->progress,
			qp_progress(word_incarnation(route->state_word), route->psn, route->taken));
	}
}
