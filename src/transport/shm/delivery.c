#include "transport/shm/delivery.h"

#include "hca/indirect.h"
#include "hca/responder.h"
#include "hca/translation.h"
#include "ipc/doorbell.h"
#include <inttypes.h>

static COLD int fail(struct delivery *d, enum qp_error error)
{
	d->error = error;
	return REFUSED;
}

bool delivery_restart(struct route *route)
{
	route->held = 0;
	route->note.outcome = TAG_UNDECIDED;
	route->receive_pd = route->rq->pd;
	route->max_sge = (uint32_t)min_u64(route->rq->max_sge, MAX_SGE);
	return route->target->has_srq ||
	       match_layout(route->peer->arena, route->rq, &route->layout);
}

static COLD int fail_reach(struct delivery *d, int error)
{
	if (error == -EINTR)
		return VISIT_AGAIN;
	if (error == -EBUSY)
		return WAIT_ROOM;
	if (error == -ESRCH)
		return GONE;
	explain("a %s cannot reach memory that was unmapped after its registration, or that the "
		"host forbids us to copy",
		opcodes[d->request->opcode].name);
	return fail(d, opcodes[d->request->opcode].remote_access ? QP_ERROR_ACCESS
								 : QP_ERROR_RECEIVE_PROTECTION);
}

/* Of a guest's own buffer. It is empty, with the reason, if there is none. */
static NOINLINE struct span first_run(struct session *session, struct span span)
{
	const struct key_record *record = key_find(&session->arena, span.extent);
	struct span run = span;

	return record && translate(&session->arena, record, &run)
		       ? run
		       : refuse((struct span){ 0 },
				"lkey %#x leads out of the guest's memory at %#" PRIx64,
				span.extent, span.address);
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
		struct span here = { local->address + local_at,
				     (uint32_t)min_u64(length, REACH_MAX_BYTES), local->extent };

		if (span_is_indirect(here) && !(here = first_run(d->qp->session, here)).length)
			return refuse_as(IBV_WC_LOC_PROT_ERR);

		struct span piece = { remote->address + remote_at, here.length, remote->extent };
		void *buffer = to_pointer(here.address);
		int ret =
			span_is_indirect(piece)
				? indirect_pass((struct passage){ d->visit, d->route->peer, write },
						piece, buffer)
			: write ? reach_write(d->visit, d->route->peer, piece, buffer)
				: reach_read(d->visit, d->route->peer, piece, buffer);

		if (ret)
			return fail_reach(d, ret);
		request->done += piece.length;
	}
	return 0;
}

static struct admission admission_for(const struct delivery *d)
{
	const struct request *request = d->request;

	return (struct admission){ d->route->peer->arena,
				   d->route->target,
				   opcodes[request->opcode].remote_access,
				   { request->remote.address, request->length,
				     request->remote.rkey } };
}

static int deliver_atomic(struct delivery *d)
{
	struct request *request = d->request;
	struct atomic_request atomic = request_atomic(request);
	struct admission admission = admission_for(d);
	uint64_t original;

	admission.is_atomic = true;

	int error = responder_admit(&admission);

	if (error)
		return fail(d, (enum qp_error)error);
	if (request->opcode == IBV_WR_ATOMIC_WRITE)
		return transfer(d, &admission.span, true);

	struct peer *peer = d->route->peer;
	int ret =
		unlikely(span_is_indirect(admission.span))
			? indirect_pass((struct passage){ d->visit, peer, true, .atomic = &atomic },
					admission.span, &original)
			: reach_atomic(d->visit, peer, admission.span, &atomic, &original);

	if (ret)
		return fail_reach(d, ret);
	original = request_atomic_reply(request->length, original);
	match_copy_in(&d->local, (const uint8_t *)&original);
	return 0;
}

static int no_receive(struct delivery *d)
{
	struct route *route = d->route;
	int result = responder_lacks_receive(d->qp->session, route->target);

	if (result != RESPONDER_NOT_READY)
		return result == RESPONDER_DROPS ? DROPPED : fail(d, (enum qp_error)result);
	d->qp->sq.rnr_timer = load_relaxed(&route->target->min_rnr_timer);
	return !d->will_sleep || route_await_receive(route, d->visit) ? WAIT_RECEIVE : VISIT_AGAIN;
}

int delivery_claim(struct route *route, struct visit *visit)
{
	uint32_t number;

	if (!match_layout(route->peer->arena, route->rq, &route->layout))
		return WAIT_ROOM;
	if (!route->held) {
		int fetched = route_fetch(route, visit, load_relaxed(&route->rq->taken));

		if (unlikely(fetched))
			return fetched;
		if ((int64_t)(route->posted - load_relaxed(&route->rq->taken)) <= 0)
			route->posted = load_acquire(&route->rq->posted);

		enum match_result result = match_claim(&visit->guard, route->rq, &route->layout,
						       route->target, route->posted, &number);

		if (result != MATCH_TAKEN)
			return result == MATCH_EMPTY && !route_fetch(route, visit, route->posted) &&
					       route->posted == load_acquire(&route->rq->posted)
				       ? WAIT_RECEIVE
				       : VISIT_AGAIN;
		route->held = number + 1;
		prefetch_for_write((uintptr_t)match_next_wqe(route->rq, &route->layout));
	}
	if (match_limit_reached(&visit->guard, route->rq))
		doorbell_ring(route->peer, DOORBELL_SRQ, route->rq->srq_id);
	return 0;
}

static int take_shared_receive(struct delivery *d, uint32_t *number)
{
	int result = delivery_claim(d->route, d->visit);

	*number = d->route->held - 1;
	return result == WAIT_RECEIVE ? no_receive(d) : result;
}

/* A private queue's WQE is only looked at here. It is taken when the cell is committed. */
static int find_receive(struct delivery *d, uint32_t *number)
{
	struct route *route = d->route;

	if (route->target->has_srq)
		return take_shared_receive(d, number);
	int result = connection_find_receive(route, d->visit);

	*number = (uint32_t)route->taken;
	return result == WAIT_RECEIVE ? no_receive(d) : result;
}

/* `flags` has the enum cell_flags that say what follows the cell. */
static ALWAYS_INLINE int post_cell(struct delivery *d, uint32_t number, uint32_t flags)
{
	struct route *route = d->route;
	struct producer *producer = route->producer;
	const struct request *request = d->request;
	uint32_t cells = cells_for(flags & CELL_TAGGED ? sizeof(route->note) : 0);
	int result = 0;

	scoped_lock(&producer->lock, LOCK_RING);
	if (unlikely(!producer_has_room(producer, cells))) {
		producer_wait(producer, route->cq, d->will_sleep);
		result = WAIT_ROOM;
	} else {
		struct cell *cell = producer_next_cell(producer);

		if (flags & CELL_TAGGED)
			memcpy(cell_payload(cell), &route->note, sizeof(route->note));
		cell->length = request->length;
		cell->receive = number;
		if (unlikely(route->target->type == QPT_DCT))
			cell->buffer = d->slid;
		route_fill_cell(route, d->source_qpn, cell,
				request_cell_flags(request->opcode, request->flags) | flags,
				request->immediate);
		if (likely(!(result = route_commit(route, d->visit, cells,
						   request->flags & IBV_SEND_SOLICITED)))) {
			route->taken++;
			route->next_cell = (uintptr_t)producer_next_cell(producer);
			route->held = flags & CELL_TAGGED && tag_has_matched(&route->note)
					      ? route->held
					      : 0;
		}
	}
	return result;
}

struct taker {
	struct delivery *delivery;
	uint32_t number;
};

static int take_receive(void *owner)
{
	struct taker *taker = owner;

	return find_receive(taker->delivery, &taker->number);
}

static int deliver_write_with_immediate(struct delivery *d)
{
	struct admission admission = admission_for(d);
	struct taker taker = { d };

	admission.take_receive = take_receive;
	admission.owner = &taker;
	admission.is_key_first = fabric_link(d->qp->session->fabric)->sends_immediate_apart ||
				 d->request->length > 1U << mtu_shift(d->qp->attr.path_mtu);

	int result = responder_admit(&admission);

	if (result)
		return result < 0 ? result : fail(d, (enum qp_error)result);
	return transfer(d, &admission.span, true) ?: post_cell(d, taker.number, 0);
}

static struct key_record *find_to_invalidate(const struct delivery *d)
{
	return mw_find_to_invalidate(d->route->peer->arena, d->route->target,
				     d->request->immediate);
}

/* The key goes after the data has been placed, since the receive itself may be using it. */
static COLD int invalidate_remote(struct delivery *d)
{
	struct key_record *record = find_to_invalidate(d);

	if (!record)
		return fail(d, QP_ERROR_ACCESS);
	/* A window is bound to this connection, so nobody else can be using it. */
	return key_revoke(&d->visit->guard, record, d->request->immediate) ? 0 : VISIT_AGAIN;
}

static ALWAYS_INLINE enum qp_error scatter(struct delivery *d, uint32_t number,
					   struct scatter_list *remote)
{
	struct route *route = d->route;

	return match_scatter(route->peer->arena, (struct key_use){ route->receive_pd },
			     rq_wqe(&route->layout, number), route->max_sge, d->request->length,
			     remote);
}

static COLD int deliver_invalidating(struct delivery *d, uint32_t number)
{
	struct scatter_list remote;
	int result = 0;

	if (!d->request->done || d->request->done < d->request->length) {
		enum qp_error error = scatter(d, number, &remote);

		if (error || !find_to_invalidate(d))
			return fail(d, error ?: QP_ERROR_ACCESS);
		result = transfer(d, remote.spans, true);
	}
	if (result || d->goes_on || (result = invalidate_remote(d)))
		return result;
	return post_cell(d, number, 0);
}

static int deliver_send(struct delivery *d)
{
	struct scatter_list remote;
	uint32_t number = 0;
	int result = find_receive(d, &number);

	if (result)
		return result;
	if (unlikely(d->request->opcode == IBV_WR_SEND_WITH_INV))
		return deliver_invalidating(d, number);

	enum qp_error error = scatter(d, number, &remote);

	if (unlikely(error))
		return fail(d, error);
	result = transfer(d, remote.spans, true);
	return result || d->goes_on ? result : post_cell(d, number, 0);
}

/* The outcome stays in the route until the message has been delivered. */
static int match_tag(struct delivery *d, uint32_t *number)
{
	struct route *route = d->route;
	struct tag_list *list = arena_at(route->peer->arena, route->rq->tags);
	uint32_t length = d->request->length;
	struct scatter_list start;

	if (!list)
		return WAIT_ROOM;
	if (!route->note.outcome) {
		match_slice(&d->local, 0, (uint32_t)min_u64(length, sizeof(route->note.header)),
			    &start);
		if (!indirect_copy_out(d->qp->session, &start, route->note.header))
			return refuse_as(IBV_WC_LOC_PROT_ERR);
		tag_match(&d->visit->guard, list, route->target, length, route->held, &route->note);
	}

	int result = tag_has_matched(&route->note) ? 0 : take_shared_receive(d, number);

	if (!result && !route->note.outcome)
		tag_match(&d->visit->guard, list, route->target, length, true, &route->note);
	return result || route->note.outcome ? result : VISIT_AGAIN;
}

static NOINLINE int deliver_tagged(struct delivery *d)
{
	struct route *route = d->route;
	struct request *request = d->request;
	struct scatter_list remote;
	struct span spans[MAX_TAG_SGE + 1] = { { .length = sizeof(struct ibv_tmh) } };
	enum qp_error error = QP_ERROR_NONE;
	uint32_t number = 0;
	int result = match_tag(d, &number);

	if (result)
		return result;
	if (route->note.outcome == TAG_EAGER) {
		error = tag_scatter(route->peer->arena, route->rq, &route->note,
				    request->length - spans->length, &remote);
		memcpy(spans + 1, remote.spans,
		       min_u64(remote.count, MAX_TAG_SGE) * sizeof(*spans));
		request->done = (uint32_t)max_u64(request->done,
						  spans->length); /* the header goes nowhere */
	} else if (route->note.outcome == TAG_RENDEZVOUS) {
		request->done = request->length;
	} else {
		error = scatter(d, number, &remote);
	}
	if (error)
		return fail(d, error);
	if ((result = transfer(d, tag_has_matched(&route->note) ? spans : remote.spans, true)) ||
	    (request->opcode == IBV_WR_SEND_WITH_INV && (result = invalidate_remote(d))) ||
	    (result = post_cell(d, number, CELL_TAGGED)))
		return result;
	/* The read must start even if the owner does not poll. */
	if (route->note.outcome == TAG_RENDEZVOUS)
		doorbell_ring(route->peer, DOORBELL_CQ, route->cq->id);
	route->note.outcome = TAG_UNDECIDED;
	return 0;
}

int delivery_perform(struct delivery *d)
{
	const struct request *request = d->request;
	const struct opcode_info *info = &opcodes[request->opcode];
	int result;

	if (info->takes_receive) {
		if (unlikely(!d->route->producer) &&
		    (result = route_open_producer(d->route, d->visit)))
			return result;
		return info->remote_access		      ? deliver_write_with_immediate(d)
		       : unlikely(d->route->target->has_tags) ? deliver_tagged(d)
							      : deliver_send(d);
	}
	if (unlikely(request->opcode != IBV_WR_RDMA_WRITE && request->opcode != IBV_WR_RDMA_READ))
		return deliver_atomic(d);

	struct admission admission = admission_for(d);

	if (unlikely(result = responder_admit(&admission)))
		return fail(d, (enum qp_error)result);
	return unlikely(d->drops_reply) ? 0 : transfer(d, &admission.span, !info->fills_buffers);
}

COLD void delivery_fail_receive(struct delivery *d, enum ibv_wc_status status)
{
	struct request failure = { .immediate = status };

	d->request = &failure;
	if (d->route->held)
		post_cell(d, d->route->held - 1, CELL_FAILED);
	d->request = NULL;
}

void delivery_close_shared(struct qp *qp, struct route *route, uint32_t source_qpn)
{
	struct delivery d = { qp, NULL, route, .source_qpn = source_qpn };

	if (route->peer && route->held &&
	    (d.visit = visit_begin_aside(qp->session, route->peer->id))) {
		if (route_is_current(route))
			delivery_fail_receive(&d, IBV_WC_WR_FLUSH_ERR);
		visit_end(d.visit);
	}
	route_close(route);
}
