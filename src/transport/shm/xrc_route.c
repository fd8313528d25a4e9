#include "transport/shm/xrc_route.h"

#include <errno.h>
#include <stdlib.h>

#define DOORS 64

struct xrc_link {
	struct route connection;
	uint32_t target_qpn;
	struct route *doors[DOORS]; /* recent ones, by SRQ number */
};

int door_create(struct qp *qp)
{
	qp->link = calloc(1, sizeof(struct xrc_link));
	return qp->link ? 0 : refuse_memory("a queue pair");
}

/* The SRQ's owner does not know the connection, so a receive that it still holds is flushed here.
 */
static void close_door(struct qp *qp, struct route *door)
{
	struct xrc_link *link = qp->link;
	struct delivery d = { qp, NULL, door, .source_qpn = link->target_qpn };

	if (door->peer && door->held && (d.visit = visit_begin_aside(door->peer->id))) {
		if (route_is_current(door))
			delivery_fail_receive(&d, IBV_WC_WR_FLUSH_ERR);
		visit_end(d.visit);
	}
	route_close(door);
}

void door_disconnect(struct qp *qp)
{
	struct xrc_link *link = qp->link;

	route_close(&link->connection);
	for (unsigned i = 0; i < DOORS; i++) {
		if (link->doors[i])
			close_door(qp, link->doors[i]);
		free(link->doors[i]);
		link->doors[i] = NULL;
	}
}

void door_prune(struct qp *qp)
{
	struct xrc_link *link = qp->link;

	for (unsigned i = 0; i < DOORS; i++)
		if (link->doors[i])
			route_prune(link->doors[i]);
}

void door_destroy(struct qp *qp)
{
	free(qp->link);
}

static int refuse_number(struct delivery *d, const char *why)
{
	if (why == route_shortage)
		return refuse(IBV_WC_LOC_QP_OP_ERR, "an XRC SRQ is out of reach: %s", why);
	d->fault = refuse(FAULT_INVALID_REQUEST, "an XRC request names SRQ %#x, but %s",
			  d->request->remote.srqn, why);
	return FAULTED;
}

static int pass_through(struct delivery *d, const struct qp_record *target)
{
	struct route *door = d->route;
	bool restarted = false;
	const char *why =
		route_is_current(door) ? NULL : route_refresh(door, QPT_XRC_DOOR, &restarted);

	if (!why && restarted && !delivery_restart(door))
		why = route_shortage;
	if (!why && door->target->xrc_domain != target->xrc_domain)
		why = "it is of another XRC domain";
	if (why)
		return guard_holds(&d->visit->guard) ? refuse_number(d, why) : VISIT_AGAIN;

	int result = delivery_perform(d);

	if (result == FAULTED) {
		explain_leave(d->source_qpn);
		delivery_fail_receive(d, match_fault_effects(d->fault)->receive);
	}
	return result == GONE ? refuse_number(d, "its process has gone") : result;
}

NOINLINE int door_deliver(struct delivery *d, const struct qp_record *target)
{
	uint32_t srqn = d->request->remote.srqn & QPN_MASK,
		 access = opcodes[d->request->opcode].remote_access;
	struct xrc_link *link = d->qp->link;
	struct route **place = &link->doors[(srqn ^ srqn / QPN_BLOCK) % DOORS];
	struct delivery inner = *d;
	const char *why;

	if (access && (d->fault = match_check_rights(target, access)))
		return FAULTED;
	if (!*place && !(*place = calloc(1, sizeof(**place))))
		return WAIT_ROOM;
	inner.route = *place;
	inner.source_qpn = link->target_qpn = load_relaxed(&target->qpn);
	if (!inner.route->peer || inner.route->qpn != srqn) {
		close_door(d->qp, inner.route);
		if ((why = route_open(inner.route, srqn)))
			return refuse_number(d, why);
	}
	inner.visit = visit_begin_aside(inner.route->peer->id);
	if (!inner.visit)
		return WAIT_ROOM;

	int result = pass_through(&inner, target);

	visit_end(inner.visit);
	d->fault = inner.fault;
	d->qp->sq.rnr_timer = load_relaxed(&target->min_rnr_timer);
	return result;
}

int door_respond(struct qp *qp, struct request *request, bool goes_on)
{
	struct delivery d = { qp, request, .goes_on = goes_on };
	int result;

	request_gather(request, 0, &d.local);
	do
		result = door_deliver(&d, qp->record);
	while (result == VISIT_AGAIN);
	return result == FAULTED ? (int)d.fault : result > 0 ? refuse_as(FAULT_FATAL) : result;
}
