#include "transport/local.h"

#include "shm/attention.h"
#include "transport/connection.h"

#include <stdlib.h>

/* An unreliable responder drops what it cannot take, and the requester does not learn of it. */
#define DROPPED (-101)

/* One request on one visit. */
struct delivery {
	struct qp *qp;
	struct request *request;
	struct route *route;
	struct visit *visit;
	bool will_sleep;
	struct scatter_list local;
};

static bool is_reliable(const struct qp *qp)
{
	return qp->ibv.qp_type == IBV_QPT_RC;
}

static COLD int silence(struct qp *qp, const char *why)
{
	qp->sq.silence = why;
	if (is_reliable(qp))
		return WAIT_RESPONDER;
	return refuse(DROPPED, "QP %#x dropped a message of QP %#x: %s", qp->attr.dest_qp_num,
		      qp->ibv.qp_num, why);
}

/* Changes the target's gate. Returns false if it had changed, or the visit was cancelled. */
static bool mark_gate(struct delivery *d, uint64_t bits)
{
	struct route *route = d->route;
	uint64_t expected = route->gate;

	if (guard_cas64(&d->visit->guard, &route->target->gate, &expected, route->gate | bits) !=
	    GUARD_DONE)
		return false;
	attention_ask(route->peer, ATTENTION_QP, route->index);
	return true;
}

static COLD int fail_responder(struct delivery *d, enum qp_fault fault)
{
	bool in_receive = fault == FAULT_RECEIVE_LENGTH || fault == FAULT_RECEIVE_PROTECTION;

	if (!is_reliable(d->qp) && !in_receive)
		return DROPPED;
	if (!mark_gate(d, (uint64_t)fault << GATE_FAULT_SHIFT))
		return VISIT_AGAIN;
	return is_reliable(d->qp) ? (int)match_fault_effects(fault)->requester : DROPPED;
}

static COLD int fail_reach(struct delivery *d, int error)
{
	if (error == -EINTR)
		return VISIT_AGAIN;
	if (error == -EBUSY)
		return WAIT_ROOM;
	if (error == -ESRCH)
		return silence(d->qp, "its process has gone");
	explain("a %s cannot reach memory that was unmapped after its registration, or that the "
		"host forbids us to copy",
		opcodes[d->request->opcode].name);
	return fail_responder(d, opcodes[d->request->opcode].remote_access
					 ? FAULT_ACCESS
					 : FAULT_RECEIVE_PROTECTION);
}

/* Takes up the connection where the target is: at its start, unless we were reset meanwhile. */
static bool restart(struct delivery *d)
{
	struct route *route = d->route;
	uint64_t progress = load_relaxed(&route->target->progress);
	bool resumes = qp_progress_is_of(progress, gate_session(route->gate));
	uint64_t posted = load_acquire(&route->rq->posted);
	struct qp_record *own = d->qp->record;

	route->psn = resumes ? qp_progress_psn(progress) : route->target->first_psn;
	route->taken = resumes ? posted - ((posted - progress) & 0xffffff) : 0;
	route->posted = route->target->has_srq ? 0 : route->taken;
	route->keys_closed = load_acquire(&route->peer->arena->header->receive_keys_closed);
	route->assured_from = route->keys_closed ? load_acquire(&route->rq->posted) : 0;
	route->assured_bytes = 0;
	route->held = 0;
	route->receive_pd = route->rq->pd;
	route->max_sge = (uint32_t)min_u64(route->rq->max_sge, MAX_SGE);
	d->request->done = 0;
	store_relaxed(&own->remote_port, route->target->port);
	store_relaxed(&own->peer_id, route->peer->id);
	store_relaxed(&own->copy_way, (uint8_t)route->peer->copy_way);
	return route->target->has_srq ||
	       match_layout(route->peer->arena, route->rq, &route->layout);
}

static COLD int refresh(struct delivery *d)
{
	struct route *route = d->route;
	struct qp *qp = d->qp;
	bool restarted = false;
	const char *why = route_refresh(route, qp->ibv.qp_type, &restarted);

	if (!why && route->target->dest_qpn != qp->ibv.qp_num)
		why = "it is connected to another queue pair";
	if (!why &&
	    port_find_gid(fabric_port(session.fabric, route->target->port), &qp->address.dgid) < 0)
		why = "its port does not have the destination GID";
	if (!why && restarted && !restart(d))
		why = "its memory cannot be mapped";
	if (!why && is_reliable(qp) && (route->psn ^ qp->sq.psn) & PSN_MASK)
		why = "its rq_psn is not our sq_psn";
	if (why) {
		route_close(route);
		return silence(qp, why);
	}
	if (gate_state(route->gate) == IBV_QPS_RTR && !(route->gate & GATE_CONTACTED)) {
		if (!mark_gate(d, GATE_CONTACTED))
			route->gate |= GATE_STATE; /* no gate looks like this */
		return VISIT_AGAIN;
	}
	return 0;
}

/* Moves the rest of the message between the two lists, which are of one length. */
static int transfer(struct delivery *d, const struct span *remote, bool write)
{
	const struct span *local = d->local.spans;
	uint32_t local_start = 0, remote_start = 0;
	struct request *request = d->request;

	while (request->done < request->length) {
		/* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		while (request->done - local_start >= local->length)
			local_start += local++->length;
		while (request->done - remote_start >= remote->length)
			remote_start += remote++->length;
		/* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */

		uint32_t local_at = request->done - local_start;
		uint32_t remote_at = request->done - remote_start;
		uint64_t length = min_u64(local->length - local_at, remote->length - remote_at);
		struct span piece = { remote->address + remote_at,
				      (uint32_t)min_u64(length, REACH_MAX_BYTES), remote->extent };
		void *buffer = to_pointer(local->address + local_at);
		int ret = write ? reach_write(d->visit, d->route->peer, piece, buffer)
				: reach_read(d->visit, d->route->peer, piece, buffer);

		if (ret)
			return fail_reach(d, ret);
		request->done += piece.length;
	}
	return 0;
}

static enum qp_fault check_remote(struct delivery *d, struct span *span)
{
	const struct request *request = d->request;
	struct ibv_sge range = { request->remote.address, request->length, request->remote.rkey };

	return match_remote_access(d->route->peer->arena, d->route->target,
				   opcodes[request->opcode].remote_access, range, span);
}

static int deliver_atomic(struct delivery *d)
{
	struct request *request = d->request;
	struct atomic_request atomic = { request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD,
					 request->remote.compare_add, request->remote.swap };
	struct span span;
	uint64_t original;
	enum qp_fault fault = match_atomic_access(
		d->route->peer->arena, d->route->target, opcodes[request->opcode].remote_access,
		request->remote.address, request->remote.rkey, &span);

	if (fault)
		return fail_responder(d, fault);
	if (request->opcode == IBV_WR_ATOMIC_WRITE)
		return transfer(d, &span, true);

	int ret = reach_atomic(d->visit, d->route->peer, span, &atomic, &original);

	if (ret)
		return fail_reach(d, ret);
	match_copy_in(&d->local, (const uint8_t *)&original);
	return 0;
}

static int no_receive(struct delivery *d)
{
	struct route *route = d->route;

	if (!is_reliable(d->qp)) {
		fabric_port(session.fabric, route->target->port)->receive_drops++;
		return silence(d->qp, "it had no receive");
	}
	if (fabric_is_iwarp(session.fabric))
		return fail_responder(d, match_no_receive_on_iwarp(route->target));
	d->qp->sq.rnr_timer = load_relaxed(&route->target->min_rnr_timer);
	if (!d->will_sleep)
		return WAIT_RECEIVE;

	/* Ask for a wake-up, and look once more in case the receive came meanwhile. */
	uint64_t unwanted = 0;

	attention_sleep_on(route->peer);
	if (guard_cas64(&d->visit->guard, &route->rq->wanted, &unwanted, 1) == GUARD_CANCELLED)
		return VISIT_AGAIN;
	fence_heavy();
	return load_acquire(&route->rq->posted) == route->posted ? WAIT_RECEIVE : VISIT_AGAIN;
}

static int take_shared_receive(struct delivery *d, uint32_t *number)
{
	struct route *route = d->route;
	const struct guard *guard = &d->visit->guard;

	if (!match_layout(route->peer->arena, route->rq, &route->layout))
		return WAIT_ROOM;
	if (!route->held) {
		enum match_result result = match_claim(guard, route->rq, &route->layout,
						       route->target, route->posted, number);

		if (result == MATCH_EMPTY) {
			route->posted = load_acquire(&route->rq->posted);
			result = match_claim(guard, route->rq, &route->layout, route->target,
					     route->posted, number);
		}
		if (result != MATCH_TAKEN)
			return result == MATCH_EMPTY ? no_receive(d) : VISIT_AGAIN;
		route->held = *number + 1;
	}
	*number = route->held - 1;
	if (match_limit_reached(guard, route->rq))
		attention_ask(route->peer, ATTENTION_SRQ, route->rq->srq_id);
	return 0;
}

/* A private queue's WQE is only looked at here. It is taken when the cell is committed. */
static int find_receive(struct delivery *d, uint32_t *number)
{
	struct route *route = d->route;

	if (route->target->has_srq)
		return take_shared_receive(d, number);
	if (!connection_has_receive(route))
		return no_receive(d);
	*number = (uint32_t)route->taken;
	return 0;
}

#define NO_ROOM_FOR_PAYLOAD (-102)

static int post_cell(struct delivery *d, uint32_t number, bool with_payload)
{
	struct route *route = d->route;
	struct outlet *outlet = route->outlet;
	const struct request *request = d->request;
	uint32_t cells = with_payload ? cells_for(request->length) : 1;
	int result = 0;

	lock_acquire(&outlet->lock, LOCK_LANE);
	if (unlikely(!connection_payload_fits(outlet, cells))) {
		result = NO_ROOM_FOR_PAYLOAD;
		if (cells == 1) {
			outlet_wait(outlet, route->cq, d->will_sleep);
			result = WAIT_ROOM;
		}
	} else if (unlikely(!guard_holds(&d->visit->guard))) {
		result = VISIT_AGAIN; /* our own buffers may be gone, if we slept on the lock */
	} else {
		struct cell *cell = outlet_next_cell(outlet);

		if (with_payload)
			request_copy_out(&d->local, cell_payload(cell));
		cell->length = request->length;
		cell->receive = number;
		route_fill_cell(route, d->qp, cell,
				request_cell_flags(request->opcode, request->flags) |
					(with_payload ? CELL_PAYLOAD : 0),
				request->immediate);
		if (likely(outlet_commit(outlet, d->visit, route->cq, cells,
					 request->flags & IBV_SEND_SOLICITED))) {
			route->taken++;
			route->held = 0;
		} else {
			result = VISIT_AGAIN;
		}
	}
	lock_release(&outlet->lock, LOCK_LANE);
	return result;
}

static int deliver_write_with_immediate(struct delivery *d)
{
	struct span span;
	enum qp_fault fault = check_remote(d, &span);
	uint32_t number = 0;

	if (fault == FAULT_INVALID_REQUEST || (fault && !is_reliable(d->qp)))
		return fail_responder(d, fault);

	int result = find_receive(d, &number);

	if (result)
		return result;
	if (fault)
		return fail_responder(d, FAULT_RECEIVE_ACCESS);
	result = transfer(d, &span, true);
	return result ? result : post_cell(d, number, false);
}

static COLD int invalidate_remote(struct delivery *d)
{
	uint32_t key = d->request->immediate;
	struct key_record *record =
		mw_find_to_invalidate(d->route->peer->arena, d->route->target, key);
	uint64_t valid = key_state(key, KEY_VALID);

	if (!record)
		return fail_responder(d, FAULT_ACCESS);
	/* The window is bound to this connection, so nobody else can be using it. */
	if (guard_cas64(&d->visit->guard, &record->state, &valid, key_state(key, KEY_FREE)) ==
	    GUARD_CANCELLED)
		return VISIT_AGAIN;
	return 0;
}

static bool travels_in_lane(struct delivery *d, const struct scatter_list *remote)
{
	uint32_t length = d->request->length;

	if (likely(length <= LANE_BYTES_IF_MAPPED))
		return !d->request->done;
	return length <= LANE_BYTES_IF_NOT_MAPPED && !d->request->done &&
	       !reach_mapped(d->visit, d->route->peer, remote->spans[0]);
}

static int deliver_send(struct delivery *d)
{
	struct route *route = d->route;
	struct scatter_list remote;
	uint32_t number = 0;
	int result = find_receive(d, &number);

	if (result)
		return result;

	enum qp_fault fault = match_scatter(
		route->peer->arena, (struct key_use){ route->receive_pd },
		rq_wqe(&route->layout, number), route->max_sge, d->request->length, &remote);

	if (unlikely(fault))
		return fail_responder(d, fault);
	if (unlikely(d->request->opcode == IBV_WR_SEND_WITH_INV) && (result = invalidate_remote(d)))
		return result;
	if (travels_in_lane(d, &remote)) {
		result = post_cell(d, number, true);
		if (likely(result != NO_ROOM_FOR_PAYLOAD))
			return result;
	}
	result = transfer(d, remote.spans, true);
	return result ? result : post_cell(d, number, false);
}

static int deliver(struct delivery *d)
{
	const struct request *request = d->request;
	const struct opcode_info *info = &opcodes[request->opcode];
	int result = (int)request_gather(request, d->qp->record->pd, &d->local);

	if (unlikely(result) || (unlikely(!route_is_current(d->route)) && (result = refresh(d))))
		return result;

	if (info->takes_receive) {
		if (unlikely(!d->route->outlet) && (result = route_open_outlet(d->route, d->visit)))
			return result;
		return info->remote_access ? deliver_write_with_immediate(d) : deliver_send(d);
	}
	if (unlikely(request->opcode != IBV_WR_RDMA_WRITE && request->opcode != IBV_WR_RDMA_READ))
		return deliver_atomic(d);

	struct span span;
	enum qp_fault fault = check_remote(d, &span);

	if (unlikely(fault))
		return fail_responder(d, fault);
	return transfer(d, &span, !info->fills_buffers);
}

/* A requester finds its own errors before it learns that nobody answers. */
static COLD int open_route(struct delivery *d)
{
	const char *why = route_open(d->route, d->qp->attr.dest_qp_num);
	int status = why ? (int)request_gather(d->request, d->qp->record->pd, &d->local) : 0;

	return why && !status ? silence(d->qp, why) : status;
}

static int execute(struct qp *qp, struct request *request, bool will_sleep)
{
	struct delivery d;
	int result = (int)request_check_length(request);

	d.qp = qp;
	d.request = request;
	d.route = qp->link;
	d.will_sleep = will_sleep;
	if (unlikely(result))
		return result;
	do {
		if (unlikely(!d.route->peer) && (result = open_route(&d)))
			break;
		d.visit = visit_begin(d.route->peer->id);
		if (unlikely(!d.visit))
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = deliver(&d);
		visit_end(d.visit);
	} while (unlikely(result == VISIT_AGAIN));

	if (likely(!result) || result == DROPPED) {
		connection_account(qp, request->length, opcodes[request->opcode].fills_buffers,
				   !result);
		return IBV_WC_SUCCESS;
	}
	return result;
}

static int create(struct qp *qp)
{
	qp->link = calloc(1, sizeof(struct route));
	return qp->link ? 0 : -ENOMEM;
}

static void disconnect(struct qp *qp)
{
	route_close(qp->link);
}

static void destroy(struct qp *qp)
{
	free(qp->link);
}

const struct transport local_connected = { create, destroy, disconnect, execute,
					   connection_express };
