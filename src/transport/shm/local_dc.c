/* The dynamically connected transport, whose every request may go to another target. */
#include "hca/address.h"
#include "hca/responder.h"
#include "ipc/traffic.h"
#include "transport/shm/connection.h"
#include "transport/shm/delivery.h"
#include "transport/shm/local.h"
#include "transport/shm/path_check.h"

#define TARGETS 64

/* Recent ones, by their number. */
struct targets {
	struct addressed_route *routes[TARGETS];
};

static COLD int silence(const struct qp *qp, const char *why)
{
	if (why == route_shortage)
		return refuse(IBV_WC_LOC_QP_OP_ERR, "DCT %#x is out of reach: %s",
			      qp->attr.dest_qp_num, why);
	return refuse(WAIT_RESPONDER, "%s", why);
}

/* Returns NULL if the request comes to the target, else why not. */
static const char *find_target(const struct qp *qp, struct addressed_route *entry)
{
	struct route *route = &entry->route;
	bool restarted = false;
	const char *why;

	if (likely(route_is_current(route) && path_check_is_known(qp, entry, &qp->address)))
		return NULL;
	entry->generation = 0;
	if ((why = route_refresh(route, QPT_DCT, &restarted)))
		return why;
	if (restarted && !delivery_restart(route))
		return route_shortage;
	return path_check_reach(qp, entry, &qp->address);
}

static int deliver(struct delivery *d, struct addressed_route *entry)
{
	struct qp *qp = d->qp;
	int result = (int)request_gather(qp->session, d->request, qp->record->pd, &d->local);
	const char *why = result ? NULL : find_target(qp, entry);

	if (unlikely(result || why))
		return result ?: guard_holds(&d->visit->guard) ? silence(qp, why) : VISIT_AGAIN;
	if (unlikely(d->route->target->dc_key != qp->record->dc_key))
		return refuse(IBV_WC_REM_ACCESS_ERR,
			      "its DC key is %#" PRIx64 ", which is not that of DCT %#x",
			      qp->record->dc_key, d->route->qpn);
	result = delivery_perform(d);
	if (unlikely(result == GONE))
		return silence(qp, "its process has gone");
	if (likely(result != REFUSED))
		return result;
	/* A target outlives the errors of its initiators. */
	delivery_fail_receive(d, responder_effects(d->error)->receive);
	return (int)responder_effects(d->error)->requester;
}

static void account(struct qp *qp, const struct route *route, const struct request *request)
{
	if (unlikely(qp->record->remote_port != route->target->port ||
		     qp->record->remote_run != route->target->run)) {
		if (qp->record->remote_port)
			traffic_retire(qp->session->fabric, qp->record);
		store_relaxed(&qp->record->remote_port, route->target->port);
		qp->record->remote_run = route->target->run;
	}
	store_relaxed(&qp->record->peer_id, route->peer->id);
	connection_count_message(qp, route, request->length,
				 opcodes[request->opcode].fills_buffers);
}

static int execute(struct qp *qp, struct request *request, bool will_sleep)
{
	uint32_t number = qp->attr.dest_qp_num;
	struct addressed_route **place =
		&((struct targets *)qp->routes)->routes[qpn_place(number) % TARGETS];
	int result = (int)request_check_length(request);

	if (unlikely(result))
		return result;
	if (unlikely(!*place) && !(*place = calloc(1, sizeof(**place))))
		return silence(qp, route_shortage);
	struct route *route = &(*place)->route;
	struct delivery d;

	/* All of it is too large to clear for each request. */
	memset(&d, 0, offsetof(struct delivery, local));
	d.qp = qp;
	d.request = request;
	d.route = route;
	d.source_qpn = qp->qpn;
	d.will_sleep = will_sleep;

	if (unlikely(!route->peer || route->qpn != number)) {
		delivery_close_shared(qp, route, qp->qpn);
		const char *why = route_open(qp->object.hca, route, number);

		if (why)
			return silence(qp, why);
	}
	if (qp->session->subnet)
		d.slid = path_check_slid(qp, &qp->address);
	do {
		if (unlikely(!(d.visit = visit_begin(qp->session, route->peer->id))))
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = deliver(&d, *place);
		visit_end(d.visit);
	} while (unlikely(result == VISIT_AGAIN));
	if (likely(!result))
		account(qp, route, request);
	return result;
}

static int create(struct qp *qp)
{
	qp->routes = calloc(1, sizeof(struct targets));
	return qp->routes ? 0 : refuse_memory("a queue pair");
}

static void disconnect(struct qp *qp)
{
	struct targets *targets = qp->routes;

	for (unsigned i = 0; i < TARGETS; i++) {
		if (targets->routes[i])
			delivery_close_shared(qp, &targets->routes[i]->route, qp->qpn);
		free(targets->routes[i]);
		targets->routes[i] = NULL;
	}
}

static void destroy(struct qp *qp)
{
	free(qp->routes);
}

static void prune(struct qp *qp)
{
	struct targets *targets = qp->routes;

	for (unsigned i = 0; i < TARGETS; i++)
		if (targets->routes[i])
			route_prune(&targets->routes[i]->route);
}

const struct transport local_dc = { create, destroy, disconnect, execute, .prune = prune };
