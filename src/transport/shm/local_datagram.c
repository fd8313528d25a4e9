/*
 * A datagram always travels in the completion ring, and its receiver matches it to a receive. That
 * keeps a queue pair's completions in posting order, however many processes send to it.
 */
#include "transport/shm/local.h"

#include "hca/address.h"
#include "hca/responder.h"
#include "ipc/capture_feed.h"
#include "proto/offload.h"
#include "transport/shm/datagram.h"
#include "transport/shm/path_check.h"

#include <linux/if_ether.h>

/* A result of a visit, beside VISIT_AGAIN: the target takes the datagram, and has rules for it. */
#define HAS_RULES (-101)

static COLD int drop(const struct qp *qp, uint32_t qpn, const char *why)
{
	explain("%s", why);
	tell(qp->session, "a datagram from QP %#x to QP %#x is dropped", qp->qpn, qpn);
	return IBV_WC_SUCCESS;
}

/* Returns NULL if the target accepts the datagram, else why it does not. */
static const char *screen(struct addressed_route *entry, const struct qp *qp,
			  struct request *request, const struct port_set *reached)
{
	const struct address *address = &request->datagram.address;
	uint32_t qkey = request_qkey(request, qp->attr.qkey);
	struct route *route = &entry->route;
	bool restarted = false;
	const char *why = NULL;

	if (!route_is_current(route)) {
		entry->generation = 0;
		if ((why = route_refresh(route, IBV_QPT_UD, &restarted)))
			return why;
	}
	if (reached && !port_set_has(reached, route->target->port))
		return "the switches do not forward the group to its port";
	if (!path_check_is_known(qp, entry, address) &&
	    (why = path_check_reach(qp, entry, address)))
		return why;

	struct port *port = fabric_port(qp->session->fabric, route->target->port);

	if (!responder_admits_qkey(route->target, qkey)) {
		if (qp->session->subnet)
			path_check_refuse_qkey(qp, route, address, qkey);
		else
			port->qkey_violations++;
		return explain_reason();
	}
	return NULL;
}

void datagram_write_grh(struct session *session, const struct request *request, uint8_t *grh)
{
	if (request->datagram.address.lacks_grh)
		memset(grh, 0, GRH_BYTES);
	else
		address_write_grh(session, &request->datagram.address, request->length,
				  request->opcode == IBV_WR_SEND_WITH_IMM, grh);
}

struct datagram_trailer datagram_trailer_for(const struct qp *qp, const struct address *address,
					     const struct route *route, bool checksum_ok)
{
	return (struct datagram_trailer){
		.slid = path_check_slid(qp, address),
		.sl = address->sl,
		.path_bits = subnet_path_bits(
			qp->session->subnet,
			fabric_subnet_port(qp->session->fabric, route->target->port),
			address->dlid),
		.lacks_grh = address->lacks_grh,
		.checksum_ok = checksum_ok,
	};
}

static bool is_good_ip(struct frame *frame, const uint8_t *bytes, uint32_t length)
{

	/* Most datagrams are not IPoIB's, and their first byte shows it. */
	return length > IPOIB_HEADER_BYTES &&
	       (*bytes == ETH_P_IP >> 8 || *bytes == ETH_P_IPV6 >> 8) &&
	       !frame_parse(frame, FRAME_IPOIB, bytes, length) &&
	       offload_verify(frame, bytes, length);
}

/* Fills the cell's payload, and returns its length. */
static uint32_t write_datagram(const struct qp *qp, const struct request *request,
			       const struct route *route, const struct scatter_list *local,
			       uint8_t *payload)
{
	uint32_t length = GRH_BYTES + request->length;

	datagram_write_grh(qp->session, request, payload);
	request_copy_out(local, payload + GRH_BYTES);
	if (!qp->session->subnet)
		return length;

	struct frame frame;
	struct datagram_trailer trailer =
		datagram_trailer_for(qp, &request->datagram.address, route,
				     is_good_ip(&frame, payload + GRH_BYTES, request->length));

	trailer.parts = trailer.checksum_ok ? frame.key.layers[OUTER].parts : 0;

	memcpy(payload + length, &trailer, sizeof(trailer));
	return length + (uint32_t)sizeof(trailer);
}

static int post_cell(struct qp *qp, struct request *request, struct route *route,
		     struct visit *visit, bool will_sleep)
{
	struct producer *producer = route->producer;
	uint32_t cells =
		cells_for(GRH_BYTES + request->length +
			  (qp->session->subnet ? (uint32_t)sizeof(struct datagram_trailer) : 0));
	struct scatter_list local;

	if (!producer_has_room(producer, cells)) {
		if (producer_wait(producer, route->cq, will_sleep) < DROP_AFTER_NS)
			return WAIT_ROOM;
		fabric_port(qp->session->fabric, route->target->port)->receive_drops++;
		return drop(qp, route->qpn, "its process takes nothing in");
	}

	int status = (int)request_gather(qp->session, request, qp->record->pd, &local);
	struct cell *cell = producer_next_cell(producer);

	if (status)
		return status;
	cell->length = write_datagram(qp, request, route, &local, cell_payload(cell));
	cell->receive = (uint32_t)route->posted;
	route_fill_cell(route, qp->source->qpn, cell,
			request_cell_flags(request->opcode, request->flags) | CELL_DATAGRAM,
			request->immediate);
	return route_commit(route, visit, cells, request->flags & IBV_SEND_SOLICITED);
}

static int deliver(struct qp *qp, struct request *request, struct addressed_route *entry,
		   struct visit *visit, const struct port_set *reached, bool will_sleep)
{
	struct route *route = &entry->route;
	const char *why = screen(entry, qp, request, reached);
	int result;

	if (why && !guard_holds(&visit->guard))
		return VISIT_AGAIN;
	if (why) {
		if (!route_is_current(route))
			route_close(route);
		return drop(qp, route->qpn, why);
	}
	if (unlikely(load_relaxed(&route->target->traits) & QP_HAS_RULES))
		return HAS_RULES;
	uint64_t taken = load_relaxed(&route->rq->taken);

	if (unlikely(result = route_fetch(route, visit, taken)))
		return result;
	route->posted = load_acquire(&route->rq->posted);
	if (route->posted == taken) {
		if (!guard_holds(&visit->guard))
			return VISIT_AGAIN;
		fabric_port(qp->session->fabric, route->target->port)->receive_drops++;
		return drop(qp, route->qpn, "it had no receive");
	}
	if (!route->producer && (result = route_open_producer(route, visit)))
		return result;
	scoped_lock(&route->producer->lock, LOCK_RING);
	return post_cell(qp, request, route, visit, will_sleep);
}

static int visit_target(struct qp *qp, struct request *request, struct addressed_route *entry,
			const struct port_set *reached, bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	int result;

	if (unlikely(cache->dispatch) && cache->dispatch->is_under_way)
		return dispatch_deliver(cache->dispatch, qp, will_sleep);
	do {
		struct visit *visit = visit_begin(qp->session, entry->route.peer->id);

		if (!visit)
			return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");
		result = deliver(qp, request, entry, visit, reached, will_sleep);
		visit_end(visit);
	} while (result == VISIT_AGAIN);
	if (likely(result != HAS_RULES))
		return result;
	cache->steered = reached ? NULL : entry;
	return datagram_steer(qp, request, &entry->route, will_sleep);
}

/* `reached` has the ports that a multicast comes to on InfiniBand, and is otherwise NULL. */
static int send_to(struct qp *qp, struct request *request, uint32_t qpn,
		   const struct port_set *reached, bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	struct addressed_route **place = &cache->routes[qpn_place(qpn) % ROUTES];

	if (!*place && !(*place = calloc(1, sizeof(**place))))
		return drop(qp, qpn, "there is no memory for the route");

	struct route *route = &(*place)->route;

	if (!route->peer || route->qpn != qpn) {
		route_close(route);

		const char *why = route_open(qp->object.hca, route, qpn);

		if (why)
			return drop(qp, qpn, why);
	}

	int result = visit_target(qp, request, *place, reached, will_sleep);

	if (!result && !reached)
		datagram_count_on_way(*place, request->length);
	return result;
}

/* `done` counts the places of the group that have had their turn. */
static int send_to_group(struct qp *qp, struct request *request, bool will_sleep)
{
	const struct address *address = &request->datagram.address;
	struct multicast_group *group = fabric_find_group(qp->session->fabric, &address->dgid);
	struct port_set ports, *reached = qp->session->subnet ? &ports : NULL;
	uint64_t end = group ? min_u64(load_acquire(&group->end), MAX_GROUP_QPS) : 0;

	if (request->datagram.qpn != QPN_MULTICAST)
		return drop(qp, request->datagram.qpn, "a multicast must go to QP 0xffffff");
	if (address->lacks_grh)
		return drop(qp, QPN_MULTICAST, "a multicast needs a GRH, but is_global is 0");
	if (reached)
		trace_multicast(qp->session->subnet,
				fabric_subnet_port(qp->session->fabric, qp->record->port),
				address->dlid, address->sl, qp->sq.wait ? NULL : &request->length,
				reached);
	for (; request->done < end; request->done++) {
		uint32_t qpn = load_acquire(&group->qpns[request->done]);
		int result = qp_multicasts_to(qp, qpn)
				     ? send_to(qp, request, qpn, reached, will_sleep)
				     : 0;

		if (result)
			return result;
	}
	return IBV_WC_SUCCESS;
}

int local_datagram_check(const struct qp *qp, struct request *request)
{
	struct scatter_list local;

	if (request->length > datagram_mtu_bytes(qp))
		return refuse(IBV_WC_LOC_LEN_ERR, "a datagram has %u bytes, and the MTU is %u",
			      request->length, datagram_mtu_bytes(qp));
	return (int)request_gather(qp->session, request, qp->record->pd, &local);
}

int datagram_send(struct qp *qp, struct request *request, bool will_sleep)
{
	struct route_cache *cache = qp->routes;
	int result = local_datagram_check(qp, request);

	if (result)
		return result;
	if (capture_is_on(qp->session->fabric) && !cache->is_waiting)
		qp->object.hca->debug->show_datagram(qp, request);
	if (datagram_is_to_group(qp->session, &request->datagram.address))
		result = send_to_group(qp, request, will_sleep);
	else
		result = send_to(qp, request, request->datagram.qpn, NULL, will_sleep);
	if (result == IBV_WC_SUCCESS) {
		traffic_count_out(&qp->record->traffic, request->length);
		qp->sq.psn++;
	}
	cache->is_waiting = result < 0;

	/* The target that it was waiting for may have gone. */
	if (unlikely(cache->dispatch) && result >= 0)
		cache->dispatch->is_under_way = false;
	return result;
}

static int execute(struct qp *qp, struct request *request, bool will_sleep)
{
	if (unlikely(request->opcode == IBV_WR_TSO || request->flags & IBV_SEND_IP_CSUM) &&
	    qp->session->subnet)
		return datagram_send_offloaded(qp, request, will_sleep);
	return datagram_send(qp, request, will_sleep);
}

static int create(struct qp *qp)
{
	qp->routes = calloc(1, sizeof(struct route_cache));
	return qp->routes ? 0 : refuse_memory("a queue pair");
}

static void disconnect(struct qp *qp)
{
	struct route_cache *cache = qp->routes;

	for (unsigned i = 0; i < ROUTES; i++) {
		if (cache->routes[i])
			route_close(&cache->routes[i]->route);
		free(cache->routes[i]);
	}
	dispatch_destroy(cache->dispatch);
	memset(cache, 0, sizeof(*cache));
}

static void destroy(struct qp *qp)
{
	free(qp->routes);
}

static void prune(struct qp *qp)
{
	struct route_cache *cache = qp->routes;

	for (unsigned i = 0; i < ROUTES; i++)
		if (cache->routes[i])
			route_prune(&cache->routes[i]->route);
	dispatch_prune(cache->dispatch);
}

const struct transport local_datagram = { create, destroy, disconnect, execute, .prune = prune };
