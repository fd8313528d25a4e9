#include "transport/shm/xrc_route.h"

#include "hca/responder.h"

#define SRQ_ROUTES 64

struct xrc_routes {
	struct route connection;
	uint32_t target_qpn;
	struct route *srq_routes[SRQ_ROUTES]; /* recent ones, by SRQ number */
};

int xrc_route_create(struct qp *qp)
{
	qp->routes = calloc(1, sizeof(struct xrc_routes));
	return qp->routes ? 0 : refuse_memory("a queue pair");
}

void xrc_route_disconnect(struct qp *qp)
{
	struct xrc_routes *routes = qp->routes;

	route_close(&routes->connection);
	for (unsigned i = 0; i < SRQ_ROUTES; i++) {
		if (routes->srq_routes[i])
			delivery_close_shared(qp, routes->srq_routes[i], routes->target_qpn);
		free(routes->srq_routes[i]);
		routes->srq_routes[i] = NULL;
	}
}

void xrc_route_prune(struct qp *qp)
{
	struct xrc_routes *routes = qp->routes;

	for (unsigned i = 0; i < SRQ_ROUTES; i++)
		if (routes->srq_routes[i])
			route_prune(routes->srq_routes[i]);
}

void xrc_route_destroy(struct qp *qp)
{
	free(qp->routes);
}

static int refuse_number(struct delivery *d, const char *why)
{
	if (why == route_shortage)
		return refuse(IBV_WC_LOC_QP_OP_ERR, "an XRC SRQ is out of reach: %s", why);
	d->error = refuse(QP_ERROR_INVALID_REQUEST, "an XRC request names SRQ %#x, but %s",
			  d->request->remote.srqn, why);
	return REFUSED;
}

static int pass_through(struct delivery *d, const struct qp_record *target)
{
	struct route *srq_route = d->route;
	bool restarted = false;
	const char *why =
		route_is_current(srq_route)
			? NULL
			: route_refresh(srq_route,
					target->xrc_domain & DC_DOMAIN ? QPT_DCT : QPT_XRC_SRQ,
					&restarted);

	if (!why && restarted && !delivery_restart(srq_route))
		why = route_shortage;
	if (!why && srq_route->target->xrc_domain != target->xrc_domain)
		why = "it is of another XRC domain";
	if (why)
		return guard_holds(&d->visit->guard) ? refuse_number(d, why) : VISIT_AGAIN;

	int result = delivery_perform(d);

	if (result == REFUSED) {
		explain_leave(d->qp->session, d->source_qpn);
		delivery_fail_receive(d, responder_effects(d->error)->receive);
	}
	return result == GONE ? refuse_number(d, "its process has gone") : result;
}

NOINLINE int xrc_route_deliver(struct delivery *d, const struct qp_record *target)
{
	uint32_t srqn = d->request->remote.srqn & QPN_MASK,
		 access = opcodes[d->request->opcode].remote_access;
	struct xrc_routes *routes = d->qp->routes;
	struct route **place = &routes->srq_routes[(srqn ^ srqn / QPN_BLOCK) % SRQ_ROUTES];
	struct delivery inner = *d;
	const char *why;

	if (access && (d->error = responder_check_rights(target, access)))
		return REFUSED;
	if (!*place && !(*place = calloc(1, sizeof(**place))))
		return WAIT_ROOM;
	inner.route = *place;
	inner.source_qpn = routes->target_qpn =
		target->type == QPT_DCT ? d->qp->attr.dest_qp_num : load_relaxed(&target->qpn);
	if (!inner.route->peer || inner.route->qpn != srqn) {
		delivery_close_shared(d->qp, inner.route, routes->target_qpn);
		if ((why = route_open(d->qp->object.hca, inner.route, srqn)))
			return refuse_number(d, why);
	}
	inner.visit = visit_begin_aside(d->qp->session, inner.route->peer->id);
	if (!inner.visit)
		return WAIT_ROOM;

	int result = pass_through(&inner, target);

	visit_end(inner.visit);
	d->error = inner.error;
	d->qp->sq.rnr_timer = load_relaxed(&target->min_rnr_timer);
	return result;
}

int xrc_route_respond(struct qp *qp, struct request *request, bool goes_on)
{
	struct delivery d = { qp, request, .goes_on = goes_on };
	int result;

	request_gather(qp->session, request, 0, &d.local);
	do
		result = xrc_route_deliver(&d, qp->record);
	while (result == VISIT_AGAIN);
	return result == REFUSED ? (int)d.error : result > 0 ? refuse_as(QP_ERROR_FATAL) : result;
}
