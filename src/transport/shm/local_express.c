/*
 * A short way for the common requests: one buffer, a route that is known to be good, and memory
 * that is mapped. It applies the same checks as the general way, but reports nothing. It gives up
 * instead, having done nothing that the general way will not do again.
 */
#include "transport/shm/delivery.h"

#include "hca/responder.h"

/* The route keeps the WQE that this claims, whatever becomes of the send. */
static NOINLINE bool claim_shared_receive(struct route *route, struct visit *visit)
{
	return !route->target->has_tags && !delivery_claim(route, visit);
}

/* Fills the first buffer of a receive, if that takes the whole message. */
static ALWAYS_INLINE bool fill_receive(struct route *route, const struct visit *visit,
				       uint32_t number, struct span local)
{
	const struct receive_wqe *wqe = rq_wqe(&route->layout, number);
	struct key_use use = { .pd = route->receive_pd, .access = RECEIVE_ACCESS };
	struct ibv_sge range = wqe->sges[0];

	if (unlikely(!wqe->num_sge || local.length > range.length || !visit->may_map))
		return false;
	range.length = local.length;
	if (!cached_key_holds(&route->receive, route->peer->member, range) &&
	    !cached_key_renew(&route->receive, visit, route->peer, use, range))
		return false;

	struct span mapped = { range.addr + route->receive.delta, range.length };

	return !reach_write_mapped(visit, to_pointer(mapped.address), to_pointer(local.address),
				   mapped);
}

/* Its buffer is likely to be in the same region, and its owner has no use for it until then. */
static ALWAYS_INLINE void prefetch_next_receive(const struct route *route)
{
	const struct receive_wqe *next;

	if (unlikely(route->target->has_srq)) {
		next = match_next_wqe(route->rq, &route->layout);
	} else if (route->taken != route->posted) {
		next = rq_wqe(&route->layout, (uint32_t)route->taken);
		__builtin_prefetch(rq_wqe(&route->layout, (uint32_t)route->taken + 2));
	} else {
		return;
	}
	prefetch_for_write(next->sges[0].addr + route->receive.delta);
}

static ALWAYS_INLINE bool send_message(struct qp *qp, struct request_head head, struct visit *visit,
				       struct span local)
{
	struct route *route = qp->routes;
	struct producer *producer = route->producer;
	bool done = false;

	if (unlikely(!producer) ||
	    !(unlikely(route->target->has_srq) ? claim_shared_receive(route, visit)
					       : !connection_find_receive(route, visit)))
		return false;

	uint32_t number = route->held ? route->held - 1 : (uint32_t)route->taken;

	if (unlikely(!fill_receive(route, visit, number, local) ||
		     !lock_try(&producer->lock, LOCK_RING)))
		return false;
	if (likely(producer_has_room(producer, 1))) {
		struct cell *cell = producer_next_cell(producer);

		cell->length = local.length;
		cell->receive = number;
		cell->buffer = rq_wqe(&route->layout, number)->sges[0].addr;
		route_fill_cell(route, qp->qpn, cell, request_cell_flags(head.opcode, head.flags),
				head.immediate);
		done = !route_commit(route, visit, 1, head.flags & IBV_SEND_SOLICITED);
		route->next_cell = (uintptr_t)producer_next_cell(producer);
	}
	lock_release(&producer->lock, LOCK_RING);
	route->taken += done;
	route->held *= !done;
	prefetch_next_receive(route);
	return done;
}

static ALWAYS_INLINE bool transfer(struct qp *qp, struct remote_address remote, struct visit *visit,
				   struct span local, bool is_read)
{
	struct route *route = qp->routes;
	struct ibv_sge range = { remote.address, local.length, remote.rkey };
	uint32_t access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	struct cached_key *cached_key = &route->remote[is_read];

	if (unlikely(!responder_allows(route->target, access) || !visit->may_map) ||
	    (!cached_key_holds(cached_key, route->peer->member, range) &&
	     !cached_key_renew(cached_key, visit, route->peer,
			       responder_key_use(route->target, access), range)))
		return false;

	struct span mapped = { range.addr + cached_key->delta, range.length };
	char *there = to_pointer(mapped.address), *here = to_pointer(local.address);

	if (is_read)
		return !reach_read_mapped(visit, route->peer, here, there, range.length);

	bool done = !reach_write_mapped(visit, there, here, mapped);

	store_relaxed(&qp->sq.write_delta, cached_key->delta);
	return done;
}

static ALWAYS_INLINE bool find_buffer(struct qp *qp, struct request_head head,
				      const struct ibv_sge *buffer, bool is_read,
				      struct span *local)
{
	struct cached_key *cached_key = &((struct route *)qp->routes)->own[is_read];

	if (head.flags & IBV_SEND_INLINE && !is_read)
		return true;
	if (!cached_key_holds(cached_key, qp->session->member, *buffer) &&
	    !cached_key_renew_own(qp->session, cached_key, request_key_use(qp->record->pd, is_read),
				  *buffer))
		return false;
	local->address += cached_key->delta;
	return true;
}

static ALWAYS_INLINE bool run(struct qp *qp, struct request_head head, const struct ibv_sge *buffer,
			      struct remote_address remote, bool is_send, bool is_read)
{
	struct route *route = qp->routes;
	struct span local = { buffer->addr, buffer->length, 0 };
	struct visit *visit;

	/* Any sooner, and the poller would take the line back before the buffer is filled. */
	if (is_send)
		prefetch_for_write(route->next_cell);
	if (unlikely(!route->peer || local.length - 1 >= REACH_MAX_BYTES ||
		     !(visit = visit_begin(qp->session, route->peer->id))))
		return false;

	bool done = connection_is_current(qp, route) &&
		    find_buffer(qp, head, buffer, is_read, &local) &&
		    (is_send ? send_message(qp, head, visit, local)
			     : transfer(qp, remote, visit, local, is_read));

	visit_end(visit);
	if (likely(done))
		connection_account(qp, local.length, is_read, true);
	return done;
}

bool connection_express(struct qp *qp, struct request_head head, const struct ibv_sge *buffer,
			struct remote_address remote)
{
	if (head.opcode == IBV_WR_SEND ||
	    (head.opcode == IBV_WR_SEND_WITH_IMM &&
	     request_is_offered(qp->session, IBV_WR_SEND_WITH_IMM, IBV_QPT_RC)))
		return run(qp, head, buffer, remote, true, false);
	if (head.opcode == IBV_WR_RDMA_WRITE)
		return run(qp, head, buffer, remote, false, false);
	return head.opcode == IBV_WR_RDMA_READ && qp->type == IBV_QPT_RC &&
	       run(qp, head, buffer, remote, false, true);
}
