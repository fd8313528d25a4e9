#include "transport/roce/udp_dc.h"

#include "transport/roce/udp_end.h"
#include "transport/shm/xrc_route.h"

/* A target forgets the initiators that it has not heard from for longest. */
#define BUCKETS 256
#define INITIATORS_IN_A_BUCKET 64

/* A serial is a time in microseconds. One that is further back is of a clock that has been set. */
#define PACKET_LIFETIME_US (60 * NS_PER_S / NS_PER_US)
#define SERIAL_MASK ((1ULL << DC_SERIAL_BITS) - 1)

#define ANSWER_HOP_LIMIT 64

/* ---- The target ---- */

struct initiator {
	struct list node;
	union ibv_gid gid;
	uint32_t qpn;
	struct dc_header connection;
	struct responder responder;
	void *routes;
};

/* The responder works for one peer, and finds it in the queue pair. */
static void turn_to(struct qp *qp, const struct initiator *initiator)
{
	qp->routes = initiator->routes;
	qp->attr.dest_qp_num = initiator->qpn;
	qp->attr.rq_psn = initiator->connection.first_psn;
}

static void forget(struct qp *qp, struct initiator *initiator)
{
	turn_to(qp, initiator);
	xrc_route_disconnect(qp);
	xrc_route_destroy(qp);
	responder_fini(&initiator->responder);
	list_remove(&initiator->node);
	free(initiator);
}

static struct list *bucket_for(struct udp_end *end, const union ibv_gid *gid, uint32_t qpn)
{
	if (!end->initiators && (end->initiators = malloc(BUCKETS * sizeof(*end->initiators))))
		for (unsigned i = 0; i < BUCKETS; i++)
			list_init(&end->initiators[i]);
	return end->initiators
		       ? &end->initiators[(qpn + qpn / QPN_BLOCK * 16 + gid->raw[15] * 37U) %
					  BUCKETS]
		       : NULL;
}

/* Returns NULL without memory. The most recent is the last of its bucket. */
static struct initiator *find_initiator(struct qp *qp, const union ibv_gid *gid,
					const struct packet *packet)
{
	struct list *bucket = bucket_for(udp_end_of(qp), gid, packet->source_qpn);
	unsigned count = 0;

	if (!bucket)
		return NULL;
	list_for_each(struct initiator, known, bucket, node) {
		count++;
		if (known->qpn != packet->source_qpn || !gid_equal(&known->gid, gid))
			continue;
		list_remove(&known->node);
		list_append(bucket, &known->node);
		return known;
	}
	if (count == INITIATORS_IN_A_BUCKET)
		forget(qp, container_of(bucket->next, struct initiator, node));

	struct initiator *added = malloc(sizeof(*added));

	if (!added || xrc_route_create(qp)) {
		free(added);
		return NULL;
	}
	*added = (struct initiator){
		.gid = *gid, packet->source_qpn, packet->dc, .routes = qp->routes
	};
	responder_init(&added->responder, qp);
	list_append(bucket, &added->node);
	return added;
}

/* Returns false for a late packet of an earlier connection. */
static bool follow(struct qp *qp, struct initiator *initiator, const struct dc_header *header)
{
	uint64_t age_us = (initiator->connection.serial - header->serial) & SERIAL_MASK;

	if (age_us < PACKET_LIFETIME_US)
		return !age_us;
	initiator->connection = *header;
	responder_fini(&initiator->responder);
	initiator->responder = (struct responder){ 0 };
	responder_init(&initiator->responder, qp);
	return true;
}

static void respond(struct qp *qp, struct initiator *initiator, const struct udp_arrival *arrival)
{
	const struct address *from = &arrival->tuple.address;
	const struct packet *packet = &arrival->packet;
	enum ibv_mtu own_mtu = qp->attr.path_mtu;
	struct outbox outbox;

	turn_to(qp, initiator);
	qp->attr.path_mtu = initiator->connection.mtu;
	outbox_open(&outbox, qp,
		    &(struct address){ from->dgid, from->sgid, .hop_limit = ANSWER_HOP_LIMIT },
		    initiator->qpn, !arrival->from_network);
	if (packet->dc.key != qp->record->dc_key) {
		explain("its DC key is %#" PRIx64 ", which is not this target's", packet->dc.key);
		explain_leave(qp->session, qp->qpn);
		qp_tell_drop(qp, "a request");
		initiator->responder.last_nak = AETH_NAK_ACCESS;
	}
	responder_receive(&initiator->responder, &outbox.turn, packet);
	responder_transmit(&initiator->responder, &outbox.turn, false);
	udp_batch_flush(&outbox.batch);
	qp->attr.path_mtu = own_mtu;
}

static void take_request(struct qp *qp, const struct udp_arrival *arrival)
{
	const struct packet *packet = &arrival->packet;

	if (packet->dc.mtu < IBV_MTU_256 || packet->dc.mtu > IBV_MTU_4096) {
		qp_count(qp, COUNT_MALFORMED);
		return;
	}

	struct initiator *initiator = find_initiator(qp, &arrival->tuple.address.sgid, packet);

	if (initiator && follow(qp, initiator, &packet->dc))
		respond(qp, initiator, arrival);
	else
		qp_count(qp, COUNT_STALE);
	qp->routes = NULL;
	qp->attr.dest_qp_num = 0;
}

static void forget_initiators(struct qp *qp)
{
	struct udp_end *end = udp_end_of(qp);

	for (unsigned i = 0; end->initiators && i < BUCKETS; i++)
		list_for_each(struct initiator, initiator, &end->initiators[i], node)
			forget(qp, initiator);
	free(end->initiators);
	end->initiators = NULL;
	qp->routes = NULL;
}

/* ---- The initiator ---- */

/* `packet` may be NULL. The next request must wait until the engine is done with this one. */
static void drive(struct qp *qp, const struct packet *packet)
{
	struct udp_end *end = udp_end_of(qp);
	uint32_t room = qp->sq.max_wr;
	struct outbox outbox;

	qp->sq.max_wr = 0;
	outbox_open_connection(&outbox, qp, os_now_ns());
	outbox.turn.dc = &end->dc;
	if (packet)
		roce_receive(&end->roce, &outbox.turn, packet);
	outbox_close_connection(&outbox, ROCE_OTHER);
	qp->sq.max_wr = room;
	if (qp->sq.executed == qp->sq.posted)
		qp->transport = &udp_dc;
}

void udp_dc_transmit(struct qp *qp)
{
	if (qp->transport->run && qp->sq.executed != qp->sq.posted)
		drive(qp, NULL);
}

void udp_dc_receive(struct qp *qp, const struct udp_arrival *arrival)
{
	const struct packet *packet = &arrival->packet;
	bool is_response = bth_traits(packet) & BTH_IS_RESPONSE;

	if (qp->type == QPT_DCT && !is_response) {
		counter_add(&qp->record->traffic.in_bytes, packet->length);
		counter_add(&qp->record->traffic.in_packets, 1);
		take_request(qp, arrival);
	} else if (is_response && qp->transport->run && qp->sq.executed != qp->sq.posted &&
		   gid_equal(&arrival->tuple.address.sgid, &qp->address.dgid)) {
		drive(qp, packet);
	} else {
		qp_count(qp, COUNT_STALE);
	}
}

static int execute_here(struct qp *qp, struct request *request, bool will_sleep)
{
	return qp->local_transport->execute(qp, request, will_sleep);
}

static void disconnect(struct qp *qp)
{
	if (qp->type == QPT_DCT)
		forget_initiators(qp);
	qp->local_transport->disconnect(qp);
	share_leave(&udp_end_of(qp)->roce.requester.share);
	if (qp->state == IBV_QPS_RESET)
		udp_end_destroy(qp);
}

static int retarget(struct qp *qp);

const struct transport udp_dc = { .disconnect = disconnect,
				  .execute = execute_here,
				  .wake = udp_end_wake,
				  .retarget = retarget };
static const struct transport by_packets = {
	.disconnect = disconnect, .run = udp_dc_transmit, .wake = udp_end_wake, .retarget = retarget
};

static int retarget(struct qp *qp)
{
	const struct fabric *fabric = qp->session->fabric;
	const struct address *address = &qp->address;
	struct udp_end *end = udp_end_of(qp);
	bool leaves = udp_leaves_host(qp, &address->dgid);

	qp->transport = &udp_dc;
	if (!leaves && fabric->settings.path != PATH_WIRE)
		return 0;
	if (leaves && gid_is_ipv4(&address->sgid) != gid_is_ipv4(&address->dgid))
		return refuse(-EINVAL, "in the address vector, one GID is IPv4 and the other IPv6");

	struct window *window = udp_end_get_window(qp, &qp->attr, address, !leaves),
		      *old = end->roce.requester.share.window;

	if (!window)
		return refuse_memory("a DC connection");
	roce_fini(&end->roce);
	udp_windows_put(&qp->object.hca->udp->windows, old);
	roce_init(&end->roce, qp, window);
	end->is_for_this_host = !leaves;
	end->dc = (struct dc_header){ qp->record->dc_key,
				      max_u64(end->dc.serial + 1, os_wall_ns() / NS_PER_US),
				      qp->sq.psn & PSN_MASK, (uint8_t)qp->attr.path_mtu };
	qp->transport = &by_packets;
	return 0;
}
