/* A connection's life, from rdma_connect to one of several ways to end. */
#include "worker.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define ACK_TIMEOUT 18 /* a second, so that a busy machine runs out of no retries */
#define RETRIES 7
#define RESOLVE_MS 10000
/* How long a connection whose peer has gone is used, in the hope of an error. */
#define TURNS_IN_VAIN 50

static struct connection *find_free(void)
{
	for (size_t i = 0; i < CONNECTIONS; i++)
		if (worker.connections[i].stage == STAGE_FREE)
			return &worker.connections[i];
	return NULL;
}

struct connection *connection_of(uint32_t qpn)
{
	for (size_t i = 0; i < CONNECTIONS; i++) {
		struct connection *connection = &worker.connections[i];

		if (connection->stage && connection->id->qp && connection->id->qp->qp_num == qpn)
			return connection;
	}
	fail("QP %#x has a completion or an event, and does not exist", qpn);
}

bool connection_is_doomed(const struct connection *connection)
{
	const struct seat *peer = &board->seats[connection->peer.worker];

	return connection->stage != STAGE_ESTABLISHED || !connection->notice->id ||
	       peer->notices[connection->peer.place].id != connection->peer.id ||
	       peer->life != connection->peer.life;
}

static void occupy(struct connection *connection, struct rdma_cm_id *id)
{
	uint16_t place = (uint16_t)(connection - worker.connections);

	*connection = (struct connection){
		.stage = STAGE_CONNECTING,
		.due_s = now_s() + PATIENCE_S,
		.id = id,
		.own = { .life = worker.life, .worker = (uint16_t)worker.number, .place = place },
		.notice = &worker.seat->notices[place],
		.has_srq = one_in(3),
		.turns_left = random_below(one_in(4) ? 20 : 3000),
	};
	id->context = connection;
}

static void equip(struct connection *connection)
{
	struct ibv_qp_init_attr attr = { NULL,
					 worker.cq,
					 worker.cq,
					 connection->has_srq ? worker.srq : NULL,
					 { DEPTH, DEPTH, 2, 2, INLINE_BYTES },
					 IBV_QPT_RC };
	struct offer *own = &connection->own;

	own->length =
		MAX_MESSAGE_BYTES + 8 * random_below((MAX_WINDOW_BYTES - MAX_MESSAGE_BYTES) / 8);
	connection->window = region_create(own->length);
	connection->buffers = region_create(BUFFERS_BYTES);
	own->address = (uintptr_t)connection->window.bytes;
	own->rkey = connection->window.mr->rkey;
	pattern_fill(connection->window.bytes, own->length, own->id);
	connection->notice->taken = 0;
	connection->notice->id = own->id;
	MUST(rdma_create_qp(connection->id, worker.pd, &attr));
	for (int i = 0; i < DEPTH && !connection->has_srq; i++)
		traffic_post_receive(connection, 0);
	MUST(rdma_set_option(connection->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT,
			     &(uint8_t){ ACK_TIMEOUT }, 1));
}

static struct rdma_conn_param terms(const struct connection *connection)
{
	return (struct rdma_conn_param){
		&connection->own,	sizeof(connection->own),   DEPTH, DEPTH,
		.retry_count = RETRIES, .rnr_retry_count = RETRIES
	};
}

void connection_begin(unsigned peer)
{
	struct sockaddr_in to = worker_address(peer), from = worker_address(worker.number);
	struct connection *connection = find_free();
	struct rdma_cm_id *id;

	to.sin_port = board->seats[peer].port;
	if (!connection || !to.sin_port)
		return;
	MUST(rdma_create_id(worker.events, &id, NULL, RDMA_PS_TCP));
	occupy(connection, id);
	/* The other end's ID follows from this, since a message may overtake its offer. */
	connection->own.id = random_word() | 2;
	connection->peer =
		(struct offer){ .id = ~connection->own.id | 2, .worker = (uint16_t)peer };
	MUST(rdma_resolve_addr(id, (struct sockaddr *)&from, (struct sockaddr *)&to, RESOLVE_MS));
}

static void destroy(struct connection *connection)
{
	bool revokes_first = one_in(2);

	connection->notice->id = 0;
	if (connection->id->qp) {
		if (revokes_first && connection->window.mr)
			region_revoke(&connection->window);
		VERB((rdma_destroy_qp(connection->id), 0));
		region_destroy(&connection->window);
		region_destroy(&connection->buffers);
	}
	MUST(rdma_destroy_id(connection->id));
	for (size_t i = 0; i < DEPTH; i++)
		free(connection->expected[i].result);
	free(connection->model);
	connection->stage = STAGE_FREE;
}

void connection_end(struct connection *connection)
{
	if (connection->stage == STAGE_FREE || connection->stage == STAGE_DRAINING)
		return;
	worker.seat->established -= connection->stage == STAGE_ESTABLISHED;
	connection->notice->id = 0;
	/* Destroying a queue pair at once would lose the SRQ's receives that it has taken. */
	if (!connection->id->qp || (!connection->has_srq && one_in(2))) {
		destroy(connection);
		return;
	}
	if (connection->stage == STAGE_ESTABLISHED && one_in(2))
		VERB(rdma_disconnect(connection->id));
	MUST(ibv_modify_qp(connection->id->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR },
			   IBV_QP_STATE));
	connection->stage = STAGE_DRAINING;
	connection->due_s = now_s() + PATIENCE_S;
}

static void answer(struct rdma_cm_id *id, const struct offer *offer)
{
	struct connection *connection = find_free();

	if (!connection) {
		VERB(rdma_reject(id, NULL, 0));
		MUST(rdma_destroy_id(id));
		return;
	}
	occupy(connection, id);
	connection->peer = *offer;
	connection->own.id = ~offer->id | 2;
	equip(connection);

	struct rdma_conn_param param = terms(connection);

	/* It fails if the caller has gone already. */
	if (VERB(rdma_accept(id, &param)))
		connection_end(connection);
}

static void establish(struct connection *connection, const struct offer *offer)
{
	if (!connection->peer.length)
		connection->peer = *offer;
	require(connection->peer.length, "a connection has come without its offer");
	connection->model = malloc(connection->peer.length);
	require(connection->model, "no memory");
	pattern_fill(connection->model, connection->peer.length, connection->peer.id);
	connection->stage = STAGE_ESTABLISHED;
	worker.seat->established++;
	worker.seat->connections++;
}

static void advance(struct connection *connection, enum rdma_cm_event_type type,
		    const struct offer *offer)
{
	if (type == RDMA_CM_EVENT_ADDR_RESOLVED) {
		MUST(rdma_resolve_route(connection->id, RESOLVE_MS));
	} else if (type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		equip(connection);

		struct rdma_conn_param param = terms(connection);

		MUST(rdma_connect(connection->id, &param));
	} else if (type == RDMA_CM_EVENT_ESTABLISHED) {
		establish(connection, offer);
	} else {
		require(type != RDMA_CM_EVENT_ADDR_ERROR && type != RDMA_CM_EVENT_ROUTE_ERROR &&
				connection_is_doomed(connection),
			"%s for no cause", rdma_event_str(type));
		if (connection->stage == STAGE_ESTABLISHED && one_in(2))
			connection->turns_left = random_below(TURNS_IN_VAIN);
		else
			connection_end(connection);
	}
}

void connection_take_event(void)
{
	struct rdma_cm_event *event;
	struct offer offer = { 0 };

	if (VERB(rdma_get_cm_event(worker.events, &event))) {
		require(errno == EAGAIN, "rdma_get_cm_event: %m");
		return;
	}

	struct rdma_cm_id *id = event->id;
	struct connection *connection = id->context;
	enum rdma_cm_event_type type = event->event;

	if (event->param.conn.private_data_len >= sizeof(offer))
		memcpy(&offer, event->param.conn.private_data, sizeof(offer));
	MUST(rdma_ack_cm_event(event));
	if (type == RDMA_CM_EVENT_CONNECT_REQUEST)
		answer(id, &offer);
	else if (connection->stage != STAGE_DRAINING)
		advance(connection, type, &offer);
}

static bool has_drained(const struct connection *connection)
{
	return connection->completed == connection->posted &&
	       (connection->has_srq
			? connection->reached_last_wqe
			: connection->receives_completed == connection->receives_posted);
}

void connection_step(struct connection *connection)
{
	require(!connection->stage || now_s() < connection->due_s,
		"a connection to worker %u hangs at stage %d, with %d requests outstanding",
		connection->peer.worker, connection->stage,
		(int)(connection->posted - connection->completed));
	if (connection->stage == STAGE_DRAINING && has_drained(connection)) {
		while (connection->has_srq && worker_poll())
			continue;
		destroy(connection);
	} else if (connection->stage == STAGE_CONNECTING && one_in(2000)) {
		connection_end(connection);
	} else if (connection->stage == STAGE_ESTABLISHED) {
		if (connection->window.mr && one_in(5000)) {
			connection->notice->id = 0;
			region_revoke(&connection->window);
		}
		if (connection->posted - connection->completed == DEPTH &&
		    !connection_is_doomed(connection))
			return;
		if (!connection->turns_left-- || (connection->has_failed && one_in(3)))
			connection_end(connection);
		else
			traffic_post(connection);
	}
}
