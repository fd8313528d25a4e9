/*
 * A datagram always travels in the lane, and its receiver matches it to a receive. That keeps a
 * queue pair's completions in posting order, however many processes send to it.
 */
#include "transport/local.h"

#include "base/os.h"
#include "transport/route.h"

#include <stdlib.h>

#define ROUTES 64

/* A receiver that makes no room in this time is stopped, and must not hold up the others. */
#define DROP_AFTER_NS (100 * NS_PER_MS)

struct datagram_route {
	struct route route;
	union ibv_gid dgid; /* that the target's port was last found to have */
};

/* Recent destinations, by QP number. */
struct route_cache {
	struct datagram_route *routes[ROUTES];
};

static COLD int drop(const struct qp *qp, uint32_t qpn, const char *why)
{
	return refuse(IBV_WC_SUCCESS, "a datagram from QP %#x to QP %#x was dropped: %s",
		      qp->ibv.qp_num, qpn, why);
}

/* Returns NULL if the target accepts the datagram, else why it does not. */
static const char *screen(struct datagram_route *entry, const struct qp *qp,
			  struct request *request)
{
	const union ibv_gid *dgid = &request->datagram.address.dgid;
	struct route *route = &entry->route;
	bool restarted = false;
	const char *why =
		route_is_current(route) ? NULL : route_refresh(route, IBV_QPT_UD, &restarted);

	if (why)
		return why;

	struct port *port = fabric_port(session.fabric, route->target->port);

	if (restarted || !gid_equal(&entry->dgid, dgid)) {
		entry->dgid = (union ibv_gid){ 0 };
		if (!gid_is_multicast(dgid) && port_find_gid(port, dgid) < 0)
			return "its port does not have the destination GID";
		entry->dgid = *dgid;
	}
	if (request_qkey(request, qp->attr.qkey) != load_relaxed(&route->target->qkey)) {
		port->qkey_violations++;
		return "the Q_Key does not match";
	}
	route->posted = load_acquire(&route->rq->posted);
	if (route->posted == load_relaxed(&route->rq->taken)) {
		port->receive_drops++;
		return "it had no receive";
	}
	return NULL;
}

static int post_cell(struct qp *qp, struct request *request, struct route *route,
		     struct visit *visit, bool will_sleep)
{
	struct outlet *outlet = route->outlet;
	uint32_t cells = cells_for(GRH_BYTES + request->length);
	struct scatter_list local;

	if (!outlet_has_room(outlet, cells)) {
		if (outlet_wait(outlet, route->cq, will_sleep) < DROP_AFTER_NS)
			return WAIT_ROOM;
		fabric_port(session.fabric, route->target->port)->receive_drops++;
		return drop(qp, route->qpn, "its process takes nothing in");
	}

	int status = (int)request_gather(request, qp->record->pd, &local);
	struct cell *cell = outlet_next_cell(outlet);

	if (status)
		return status;
	address_write_grh(&request->datagram.address, request->length,
			  request->opcode == IBV_WR_SEND_WITH_IMM, cell_payload(cell));
	request_copy_out(&local, cell_payload(cell) + GRH_BYTES);
	cell->length = GRH_BYTES + request->length;
	cell->receive = (uint32_t)route->posted;
	route_fill_cell(route, qp->ibv.qp_num, cell,
			request_cell_flags(request->opcode, request->flags) | CELL_PAYLOAD |
				CELL_DATAGRAM,
			request->immediate);
	if (outlet_commit(outlet, visit, route->cq, cells, request->flags & IBV_SEND_SOLICITED))
		return IBV_WC_SUCCESS;
	return VISIT_AGAIN;
}

static int deliver(struct qp *qp, struct request *request, struct datagram_route *entry,
		   struct visit *visit, bool will_sleep)
{
	struct route *route = &entry->route;
	const char *why = screen(entry, qp, request);
	int result;

	if (why && !guard_holds(&visit->guard))
		return VISIT_AGAIN;
	if (why) {
		if (!route_is_current(route))
			route_close(route);
		return drop(qp, route->qpn, why);
	}
	if (!route->outlet && (result = route_open_outlet(route, visit)))
		return result;
	lock_acquire(&route->outlet->lock, LOCK_LANE);
	result = post_cell(qp, request, route, visit, will_sleep);
	lock_release(&route->outlet->lock, LOCK_LANE);
	return result;
}

static int send_to(struct qp *qp, struct request *request, uint32_t qpn, bool will_sleep)
{
	struct route_cache *cache = qp->link;
	struct datagram_route **place = &cache->routes[(qpn ^ qpn / QPN_BLOCK) % ROUTES];
	int result;

	if (!*place && !(*place = calloc(1, sizeof(**place))))
		return drop(qp, qpn, "there is no memory for the route");

	struct route *route = &(*place)->route;

	if (!route->peer || route->qpn != qpn) {
		route_close(route);

		const char *why = route_open(route, qpn);

		if (why)
			return drop(qp, qpn, why);
	}
	do {
		struct visit *visit = visit_begin(route->peer->id);

		if (!visit)
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = deliver(qp, request, *place, visit, will_sleep);
		visit_end(visit);
	} while (result == VISIT_AGAIN);
	return result;
}

/* `done` counts the places of the group that have had their turn. */
static int send_to_group(struct qp *qp, struct request *request, bool will_sleep)
{
	struct multicast_group *group =
		fabric_find_group(session.fabric, &request->datagram.address.dgid);
	uint64_t end = group ? min_u64(load_acquire(&group->end), MAX_GROUP_QPS) : 0;

	if (request->datagram.qpn != QPN_MULTICAST)
		return drop(qp, request->datagram.qpn, "a multicast must go to QP 0xffffff");
	for (; request->done < end; request->done++) {
		uint32_t qpn = load_acquire(&group->qpns[request->done]);
		int result = qp_multicasts_to(qp, qpn) ? send_to(qp, request, qpn, will_sleep) : 0;

		if (result)
			return result;
	}
	return IBV_WC_SUCCESS;
}

int local_datagram_check(const struct qp *qp, struct request *request)
{
	uint32_t mtu_bytes = 1U << mtu_shift(fabric_port(session.fabric, qp->record->port)->mtu);
	struct scatter_list local;

	if (request->length > mtu_bytes)
		return refuse(IBV_WC_LOC_LEN_ERR, "a datagram has %u bytes, and the MTU is %u",
			      request->length, mtu_bytes);
	return (int)request_gather(request, qp->record->pd, &local);
}

static int execute(struct qp *qp, struct request *request, bool will_sleep)
{
	int result = local_datagram_check(qp, request);

	if (result)
		return result;
	if (gid_is_multicast(&request->datagram.address.dgid))
		result = send_to_group(qp, request, will_sleep);
	else
		result = send_to(qp, request, request->datagram.qpn, will_sleep);
	if (result == IBV_WC_SUCCESS) {
		counter_add(&qp->record->traffic.out_bytes, request->length);
		counter_add(&qp->record->traffic.out_packets, 1);
		qp->sq.psn++;
	}
	return result;
}

static int create(struct qp *qp)
{
	qp->link = calloc(1, sizeof(struct route_cache));
	return qp->link ? 0 : -ENOMEM;
}

static void disconnect(struct qp *qp)
{
	struct route_cache *cache = qp->link;

	for (unsigned i = 0; i < ROUTES; i++) {
		if (cache->routes[i])
			route_close(&cache->routes[i]->route);
		free(cache->routes[i]);
		cache->routes[i] = NULL;
	}
}

static void destroy(struct qp *qp)
{
	free(qp->link);
}

const struct transport local_datagram = { create, destroy, disconnect, execute };
