#include "transport/shm/local.h"

#include "hca/responder.h"
#include "ipc/doorbell.h"
#include "transport/shm/path_check.h"
#include "transport/shm/xrc_route.h"

static COLD int silence(struct qp *qp, const char *why)
{
	/* Without a timeout, as on iWARP, it would wait in silence for as long as that lasts. */
	if (why == route_shortage)
		return refuse(IBV_WC_LOC_QP_OP_ERR, "QP %#x is out of reach: %s",
			      qp->attr.dest_qp_num, why);
	explain("%s", why);
	return qp_is_reliable(qp) ? WAIT_RESPONDER : DROPPED;
}

/* Changes the target's state word. Returns false if it had changed, or the visit was cancelled. */
static bool mark_state_word(struct delivery *d, uint64_t bits)
{
	struct route *route = d->route;
	uint64_t expected = route->state_word;

	if (guard_cas64(&d->visit->guard, &route->target->state_word, &expected,
			route->state_word | bits) != GUARD_DONE)
		return false;
	doorbell_ring(route->peer, DOORBELL_QP, route->index);
	return true;
}

static COLD int fail_responder(struct delivery *d, enum qp_error error)
{
	if (responder_survives(d->route->target, error))
		return DROPPED;
	explain_leave(d->qp->session, d->route->qpn);
	if (!mark_state_word(d, (uint64_t)error << WORD_ERROR_SHIFT))
		return VISIT_AGAIN;
	return qp_is_reliable(d->qp) ? (int)responder_effects(error)->requester : DROPPED;
}

/* A shared receive that an unfinished send has claimed is kept for the connection's next. */
static void close_route(struct route *route)
{
	if (route->peer && route->held)
		store_relaxed(&route->target->left_held,
			      (uint64_t)word_incarnation(route->state_word) << 32 | route->held);
	route_close(route);
}

/* Takes up the connection where the target is: at its start, unless we were reset meanwhile. */
static bool restart(struct delivery *d)
{
	struct route *route = d->route;
	uint64_t progress = load_relaxed(&route->target->progress);
	bool resumes = qp_progress_is_of(progress, word_incarnation(route->state_word));
	uint64_t posted = load_acquire(&route->rq->posted);
	struct qp_record *own = d->qp->record;

	route->psn = resumes ? qp_progress_psn(progress) : route->target->first_psn;
	route->taken = resumes ? posted - ((posted - progress) & 0xffffff) : 0;
	route->posted = route->target->has_srq ? 0 : route->taken;
	d->request->done = 0;
	store_relaxed(&own->remote_port, route->target->port);
	own->remote_run = route->target->run;
	store_relaxed(&own->peer_id, route->peer->id);
	if (!delivery_restart(route))
		return false;

	uint64_t left_held = atomic_exchange(&route->target->left_held, 0);

	route->held =
		left_held >> 32 == word_incarnation(route->state_word) ? (uint32_t)left_held : 0;
	return true;
}

static COLD int refresh(struct delivery *d)
{
	struct route *route = d->route;
	struct qp *qp = d->qp;
	uint64_t generation = load_acquire(&d->qp->session->fabric->generation);
	bool restarted = false;
	const char *why = route_refresh(
		route, qp->type == IBV_QPT_XRC_SEND ? IBV_QPT_XRC_RECV : qp->type, &restarted);

	if (!why && route->target->dest_qpn != qp->qpn)
		why = explain_as_text("its dest_qp_num is %#x, and must be our %#x",
				      route->target->dest_qpn, qp->qpn);
	if (!why && !d->qp->session->subnet &&
	    port_find_gid(fabric_port(d->qp->session->fabric, route->target->port),
			  &qp->address.dgid) < 0)
		why = explain_as_text("its port does not have our dgid, %s",
				      gid_to_text(&qp->address.dgid).text);
	if (!why && restarted && !restart(d))
		why = route_shortage;
	if (!why && qp_is_reliable(qp) && (route->psn ^ qp->sq.psn) & PSN_MASK)
		why = explain_as_text("it expects PSN %#x, by its rq_psn, and our sq_psn is %#x",
				      route->psn & PSN_MASK, qp->sq.psn & PSN_MASK);
	if (why) {
		close_route(route);
		return silence(qp, why);
	}
	qp->generation = 0;
	if (d->qp->session->subnet && (why = path_check_connect(qp, route, d->visit))) {
		route_counter_end(d->qp->session, &route->route_counter);
		return why == path_check_again ? VISIT_AGAIN : silence(qp, why);
	}
	qp->generation = generation;
	if (word_state(route->state_word) == IBV_QPS_RTR && !(route->state_word & WORD_CONTACTED)) {
		if (!mark_state_word(d, WORD_CONTACTED))
			route->state_word |= WORD_STATE; /* no state word looks like this */
		return VISIT_AGAIN;
	}
	return 0;
}

/* A buffer that a reply is to fill is checked when that comes, after the responder's own checks. */
static ALWAYS_INLINE int gather(struct delivery *d)
{
	enum ibv_wc_status status =
		request_gather_for(d->qp->session, d->request, d->qp->record->pd, &d->local, true);

	d->drops_reply = unlikely(status) && opcodes[d->request->opcode].fills_buffers;
	if (likely(!d->drops_reply))
		return (int)status;
	d->local.count = 0;
	return 0;
}

static COLD int refuse_reply(struct delivery *d)
{
	enum ibv_wc_status status =
		request_gather(d->qp->session, d->request, d->qp->record->pd, &d->local);

	connection_account(d->qp, d->request->length, true, true);
	return status ? (int)status
		      : refuse(IBV_WC_LOC_PROT_ERR, "its lkey was not valid when the reply came");
}

static int deliver(struct delivery *d)
{
	int result = gather(d);

	if (unlikely(result) ||
	    (unlikely(!connection_is_current(d->qp, d->route)) && (result = refresh(d))))
		return result;
	result = unlikely(d->qp->type == IBV_QPT_XRC_SEND) ? xrc_route_deliver(d, d->route->target)
							   : delivery_perform(d);
	store_relaxed(&d->qp->record->copy_way, (uint8_t)load_relaxed(&d->route->peer->copy_way));
	if (unlikely(result == REFUSED))
		return fail_responder(d, d->error);
	if (unlikely(d->drops_reply) && !result)
		return refuse_reply(d);
	return unlikely(result == GONE) ? silence(d->qp, "its process has gone") : result;
}

/* A requester finds its own errors before it learns that nobody answers. */
static COLD int open_route(struct delivery *d)
{
	const char *why = route_open(d->qp->object.hca, d->route, d->qp->attr.dest_qp_num);
	int status = why ? gather(d) : 0;

	return why && !status ? silence(d->qp, why) : status;
}

int connection_execute(struct qp *qp, struct request *request, bool will_sleep)
{
	struct delivery d;
	int result = (int)request_check_length(request);

	d.qp = qp;
	d.request = request;
	d.route = qp->routes;
	d.source_qpn = qp->qpn;
	d.will_sleep = will_sleep;
	d.goes_on = false;
	if (unlikely(result))
		return result;
	do {
		if (unlikely(!d.route->peer) && (result = open_route(&d)))
			break;
		d.visit = visit_begin(qp->session, d.route->peer->id);
		if (unlikely(!d.visit))
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = deliver(&d);
		visit_end(d.visit);
	} while (unlikely(result == VISIT_AGAIN));

	if (unlikely(result == DROPPED))
		tell(qp->session, "QP %#x drops a %s of QP %#x", qp->attr.dest_qp_num,
		     opcodes[request->opcode].name, qp->qpn);
	if (likely(!result) || result == DROPPED) {
		connection_account(qp, request->length, opcodes[request->opcode].fills_buffers,
				   !result);
		return IBV_WC_SUCCESS;
	}
	return result;
}

static int create(struct qp *qp)
{
	qp->routes = calloc(1, sizeof(struct route));
	return qp->routes ? 0 : refuse_memory("a queue pair");
}

static void disconnect(struct qp *qp)
{
	close_route(qp->routes);
}

static void destroy(struct qp *qp)
{
	free(qp->routes);
}

const struct transport local_connected = { create, destroy, disconnect, connection_execute,
					   connection_express };

const struct transport local_xrc = { xrc_route_create, xrc_route_destroy, xrc_route_disconnect,
				     connection_execute, .prune = xrc_route_prune };
