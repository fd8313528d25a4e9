/*
 * A short way for the common requests: one buffer, a route that is known to be good, and memory
 * that is mapped. It applies the same checks as the general way, but reports nothing. It gives up
 * instead, having done nothing that the general way will not do again.
 */
#include "transport/delivery.h"

/* Whether the next receive is known to take a small send, without a look at its WQE. */
static ALWAYS_INLINE bool is_assured(struct route *route, uint32_t length)
{
	uint32_t keys_closed = load_acquire(&route->peer->arena->header->receive_keys_closed);

	if (unlikely(keys_closed != route->keys_closed)) {
		route->keys_closed = keys_closed;
		route->assured_from = load_acquire(&route->rq->posted);
	}
	return length <= route->assured_bytes && route->taken >= route->assured_from;
}

/* The same for a shared queue. The route keeps the WQE that this claims, whatever the answer. */
static NOINLINE bool holds_shared_receive(struct route *route, struct visit *visit, uint32_t length)
{
	struct key_use use = { .pd = route->receive_pd, .access = RECEIVE_ACCESS };
	struct span span;

	if (route->target->has_tags || delivery_claim(route, visit))
		return false;

	const struct receive_wqe *wqe = rq_wqe(&route->layout, route->held - 1);
	struct ibv_sge first = wqe->sges[0];

	return wqe->num_sge && length <= first.length &&
	       !key_check(route->peer->arena, use, first, &span);
}

static ALWAYS_INLINE bool send_small(struct qp *qp, const struct ibv_send_wr *wr,
				     struct visit *visit, struct span local)
{
	struct route *route = qp->link;
	struct outlet *outlet = route->outlet;
	bool solicited = wr->send_flags & IBV_SEND_SOLICITED, done = false;
	uint32_t cells = cells_for(local.length);

	if (unlikely(local.length > LANE_BYTES_IF_MAPPED || !outlet) ||
	    (unlikely(route->target->has_srq) ? !holds_shared_receive(route, visit, local.length)
					      : unlikely(!connection_has_receive(route) ||
							 !is_assured(route, local.length))) ||
	    unlikely(!lock_try(&outlet->lock, LOCK_LANE)))
		return false;
	if (likely(connection_payload_fits(outlet, cells))) {
		struct cell *cell = outlet_next_cell(outlet);

		copy_small(cell_payload(cell), to_pointer(local.address), local.length);
		cell->length = local.length;
		cell->receive = route->held ? route->held - 1 : (uint32_t)route->taken;
		route_fill_cell(route, qp->ibv.qp_num, cell,
				request_cell_flags(wr->opcode, wr->send_flags) | CELL_PAYLOAD,
				wr->imm_data);
		done = outlet_commit(outlet, visit, route->cq, cells, solicited);
		route->next_cell = (uintptr_t)outlet_next_cell(outlet);
	}
	lock_release(&outlet->lock, LOCK_LANE);
	route->taken += done;
	route->held *= !done;
	return done;
}

static ALWAYS_INLINE bool transfer(struct route *route, const struct ibv_send_wr *wr,
				   struct visit *visit, struct span local, bool is_read)
{
	struct ibv_sge range = { wr->wr.rdma.remote_addr, local.length, wr->wr.rdma.rkey };
	uint32_t access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	struct permit *permit = &route->remote[is_read];

	if (unlikely(!match_allows(route->target, access) || !visit->may_map) ||
	    (!permit_holds(permit, route->peer->member, range) &&
	     !permit_renew(permit, visit, route->peer, match_remote_use(route->target, access),
			   range)))
		return false;

	struct span mapped = { range.addr + permit->delta, range.length };
	char *there = to_pointer(mapped.address), *here = to_pointer(local.address);

	return is_read ? !reach_read_mapped(visit, route->peer, here, there, range.length)
		       : !reach_write_mapped(visit, there, here, mapped);
}

static ALWAYS_INLINE bool find_buffer(struct qp *qp, const struct ibv_send_wr *wr, bool is_read,
				      struct span *local)
{
	struct permit *permit = &((struct route *)qp->link)->own[is_read];

	if (wr->send_flags & IBV_SEND_INLINE && !is_read)
		return true;
	if (!permit_holds(permit, session.member, *wr->sg_list) &&
	    !permit_renew_own(permit, request_key_use(qp->record->pd, is_read), *wr->sg_list))
		return false;
	local->address += permit->delta;
	return true;
}

static ALWAYS_INLINE bool run(struct qp *qp, const struct ibv_send_wr *wr, bool is_send,
			      bool is_read)
{
	struct route *route = qp->link;
	struct span local = { wr->sg_list->addr, wr->sg_list->length, 0 };
	struct visit *visit;

	/* The line comes from the other core while the checks run. */
	if (!is_read)
		prefetch_for_write(is_send ? route->next_cell
					   : wr->wr.rdma.remote_addr + route->remote->delta);
	if (unlikely(!route->peer || local.length - 1 >= REACH_MAX_BYTES ||
		     !(visit = visit_begin(route->peer->id))))
		return false;

	bool done = connection_is_current(qp, route) && find_buffer(qp, wr, is_read, &local) &&
		    (is_send ? send_small(qp, wr, visit, local)
			     : transfer(route, wr, visit, local, is_read));

	visit_end(visit);
	if (likely(done))
		connection_account(qp, local.length, is_read, true);
	return done;
}

bool connection_express(struct qp *qp, const struct ibv_send_wr *wr)
{
	if (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_SEND_WITH_IMM)
		return run(qp, wr, true, false);
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		return run(qp, wr, false, false);
	return wr->opcode == IBV_WR_RDMA_READ && qp->ibv.qp_type == IBV_QPT_RC &&
	       run(qp, wr, false, true);
}
