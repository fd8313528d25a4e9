/*
 * InfiniBand's connection protocol (IBTA chapter 12), and its look-up of UD services. Two IDs of
 * this fabric exchange the same datagrams as those of two hosts do, through a queue that loses
 * none.
 */
#include "mgmt/cm_id.h"
#include "shm/identity.h"
#include "shm/tap.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PERMISSIVE_LIDS 0xffffffffU

/* What Linux asks for: 16 tries of 4.3 seconds, and 69 seconds after an MRA. Our tries start
 * sooner. */
#define RESPONSE_TIMEOUT 20
#define MAX_CM_RETRIES 15
#define SERVICE_TIMEOUT 24
#define TRIES 19
#define DISCONNECT_TRIES 6

enum transport { TRANSPORT_RC, TRANSPORT_UC, TRANSPORT_EXTENDED = 3, EXTENDED_XRC = 1 };

struct queued_mad {
	struct list node;
	struct address address;
	uint8_t bytes[MAD_BYTES];
};

/* Where a message came from, and so where its answer goes. */
struct origin {
	struct address way_back;
	bool is_remote;
	struct cm_path path;
};

/* ---- Sending ---- */

static void transmit(struct cm *cm, const struct origin *to, const struct cm_message *message)
{
	struct queued_mad *mad = malloc(sizeof(*mad));

	if (!mad)
		return;
	mad->address = to->way_back;
	cm_mad_encode(message, mad->bytes);
	if (!cm->management && tap_is_on(cm->fabric))
		tap_send_mad(cm->fabric, &mad->address, 0, DEFAULT_PKEY, mad->bytes);
	if (!to->is_remote) {
		list_append(&cm->local_mads, &mad->node);
		return;
	}
	if (cm->management)
		cm_subnet_send(cm, &to->path, mad->bytes);
	else
		cm->network->send(cm->network, &mad->address, mad->bytes);
	free(mad);
}

static struct origin peer_of(struct cm *cm, const struct cm_id *id)
{
	return (struct origin){ { fabric_port(cm->fabric, id->port)->gids[id->sgid_index].gid,
				  id->dgid, 0, CM_HOP_LIMIT, id->tos },
				id->is_remote,
				id->path };
}

static void repeat(struct cm *cm, const struct cm_id *id)
{
	struct origin peer = peer_of(cm, id);

	transmit(cm, &peer, &id->last_sent);
}

/* Starts the ID's next message, which is kept in case it must be sent again. */
static struct cm_message *compose(struct cm *cm, struct cm_id *id, enum cm_attribute attribute,
				  const uint8_t *data, uint8_t length)
{
	id->last_sent = (struct cm_message){
		attribute, id->transaction, .local_id = id->local_id, .remote_id = id->remote_id,
		.guid = be64toh(cm->fabric->devices[port_id_device(id->port)].guid)
	};
	if (length)
		memcpy(id->last_sent.private_data, data, length);
	return &id->last_sent;
}

static void send_and_await(struct cm *cm, struct cm_id *id, enum cm_state state)
{
	cm_enter(cm, id, state);
	id->tries = 0;
	cm_start_timer(cm, id, id->is_remote ? CM_TIMER_RETRY : CM_TIMER_ANSWER);
	repeat(cm, id);
}

/* An answer for which we keep no state. */
static void answer(struct cm *cm, const struct origin *origin, const struct cm_message *to,
		   struct cm_message message)
{
	message.transaction = to->transaction;
	message.local_id = message.local_id ? message.local_id : to->remote_id;
	message.remote_id = to->local_id;
	message.service_id = to->service_id;
	transmit(cm, origin, &message);
}

/* Time-wait keeps a late copy of the request from making a second connection. */
static void finish(struct cm *cm, struct cm_id *id, enum cm_state state)
{
	cm_enter(cm, id, state);
	if (state == CM_DISCONNECTED || id->is_remote)
		cm_start_timer(cm, id, CM_TIMER_TIMEWAIT);
}

static void send_refusal(struct cm *cm, struct cm_id *id, enum cm_reason reason,
			 const uint8_t *data, uint8_t length)
{
	struct cm_message *message =
		compose(cm, id, id->is_datagram ? CM_SIDR_REP : CM_REJ, data, length);
	bool is_lookup_of_ours = id->is_datagram && id->state == CM_REQ_SENT;

	message->reason = id->is_datagram ? SIDR_REJECTED : reason;
	message->subject = id->state == CM_REQ_RECEIVED	  ? CM_ABOUT_REQ
			   : id->state == CM_REP_RECEIVED ? CM_ABOUT_REP
							  : CM_ABOUT_OTHER;
	/* The GUID names a connection for which the peer's ID is not known yet. */
	if (reason == REJ_TIMEOUT)
		message->info_bytes = sizeof(message->guid);
	else
		message->guid = 0;
	finish(cm, id, CM_FAILED);
	if (!is_lookup_of_ours)
		repeat(cm, id);
}

static void describe_offer(struct cm_id *id, const struct rdma_ucm_conn_param *param,
			   struct cm_message *message)
{
	id->qpn = message->qpn = param->qp_num & QPN_MASK;
	id->responder_resources = param->responder_resources;
	id->initiator_depth = param->initiator_depth;
	if (id->qp_type == IBV_QPT_XRC_RECV) {
		message->xrc_qpn = message->qpn;
		message->qpn = 0;
	}
	message->transport =
		id->qp_type == IBV_QPT_XRC_SEND ? TRANSPORT_EXTENDED : id->qp_type == IBV_QPT_UC;
	message->extended_transport = id->qp_type == IBV_QPT_XRC_SEND;
	message->psn = id->psn;
	message->responder_resources = param->responder_resources;
	message->initiator_depth = param->initiator_depth;
	message->flow_control = !!param->flow_control;
	message->srq = !!param->srq;
	message->rnr_retry_count = (uint32_t)min_u64(param->rnr_retry_count, MAX_RETRIES);
}

uint64_t cm_service_id(const struct cm_id *id, const union ip_address *address)
{
	return (uint64_t)id->port_space << 16 | be16toh(address->in.sin_port);
}

static void begin_transaction(struct cm *cm, struct cm_id *id)
{
	id->transaction = (uint64_t)cm_random(cm) << 32 | id->local_id;
}

/* ---- The program's commands ---- */

static int connect_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	enum cm_attribute attribute = id->is_datagram ? CM_SIDR_REQ : CM_REQ;

	if (cm_check_private(param->private_data_len, attribute))
		return refuse_as(-EINVAL);
	if (id->qp_type == IBV_QPT_XRC_RECV)
		return refuse(-EINVAL, "an XRC receive queue pair can only accept");
	begin_transaction(cm, id);

	struct cm_message *message =
		compose(cm, id, attribute, param->private_data, param->private_data_len);

	describe_offer(id, param, message);
	message->retry_count = id->retry_count = (uint8_t)min_u64(param->retry_count, MAX_RETRIES);
	message->service_id = cm_service_id(id, &id->destination);
	message->source = id->source;
	message->destination = id->destination;
	message->sgid = peer_of(cm, id).way_back.sgid;
	message->dgid = id->dgid;
	message->pkey = DEFAULT_PKEY;
	message->mtu = id->mtu;
	message->ack_timeout = id->ack_timeout;
	message->response_timeout = RESPONSE_TIMEOUT;
	message->max_retries = MAX_CM_RETRIES;
	message->lids = PERMISSIVE_LIDS;
	message->traffic_class = id->tos;
	message->hop_limit = CM_HOP_LIMIT;
	message->rate = IBV_RATE_100_GBPS;
	if (cm->management) {
		message->pkey = id->path.pkey;
		message->lids = (uint32_t)id->path.slid << 16 | id->path.dlid;
		message->sl = id->path.sl;
		message->rate = id->path.rate;
		message->is_in_subnet = true;
		message->hop_limit = 0;
	}
	send_and_await(cm, id, CM_REQ_SENT);
	return 0;
}

static int accept_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;
	enum cm_attribute attribute = id->is_datagram ? CM_SIDR_REP : CM_REP;

	/* Without parameters it is the active side, ready to use the connection. */
	if (!param->valid && id->state == CM_REP_RECEIVED) {
		compose(cm, id, CM_RTU, NULL, 0);
		cm_enter(cm, id, CM_ESTABLISHED);
		repeat(cm, id);
		return 0;
	}
	if (!param->valid || id->state != CM_REQ_RECEIVED)
		return cm_refuse_state(id, "waiting to be accepted");
	if (cm_check_private(param->private_data_len, attribute))
		return refuse_as(-EINVAL);
	id->uid = command->uid;

	struct cm_message *message =
		compose(cm, id, attribute, param->private_data, param->private_data_len);

	describe_offer(id, param, message);
	message->ack_timeout = ACK_DELAY;
	if (!id->is_datagram) {
		send_and_await(cm, id, CM_REP_SENT);
		return 0;
	}
	message->qkey = CM_UDP_QKEY;
	message->service_id = cm_service_id(id, &id->source);
	finish(cm, id, CM_FAILED);
	repeat(cm, id);
	return 0;
}

static bool is_connecting(const struct cm_id *id)
{
	return id->state >= CM_REQ_SENT && id->state <= CM_REP_RECEIVED;
}

static int reject_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_reject *command)
{
	enum cm_reason reason = command->reason ? command->reason : REJ_CONSUMER;

	if (!is_connecting(id))
		return cm_refuse_state(id, "on its way to a connection");
	if (reason != REJ_CONSUMER && reason != REJ_VENDOR_OPTION)
		return refuse(-EINVAL, "the reason is %u, and must be %d or %d", reason,
			      REJ_CONSUMER, REJ_VENDOR_OPTION);
	if (cm_check_private(command->private_data_len, id->is_datagram ? CM_SIDR_REP : CM_REJ))
		return refuse_as(-EINVAL);
	send_refusal(cm, id, reason, command->private_data, command->private_data_len);
	return 0;
}

static void disconnect_id(struct cm *cm, struct cm_id *id)
{
	begin_transaction(cm, id);
	compose(cm, id, CM_DREQ, NULL, 0)->qpn = id->remote_qpn;
	send_and_await(cm, id, CM_DREQ_SENT);
}

static void hang_up(struct cm *cm, struct cm_id *id)
{
	if (id->state == CM_ESTABLISHED)
		disconnect_id(cm, id);
	else if (is_connecting(id))
		send_refusal(cm, id, id->state == CM_REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER, NULL,
			     0);
}

/* ---- Messages ---- */

/* The program gets the whole field, padded with zeros. */
static void put_private_data(struct cm_event *event, bool is_datagram,
			     const struct cm_message *message)
{
	if (event)
		cm_event_set_data(event, is_datagram, message->private_data,
				  cm_private_bytes(message->attribute));
}

/* Takes in a REQ or a REP. What one side initiates, the other responds to. */
static void take_offer(struct cm_id *id, const struct cm_message *offer, struct cm_event *event)
{
	id->remote_id = offer->local_id;
	id->remote_qpn = id->qp_type == IBV_QPT_XRC_SEND ? offer->xrc_qpn : offer->qpn;
	id->remote_psn = offer->psn;
	id->responder_resources = (uint8_t)offer->initiator_depth;
	id->initiator_depth = (uint8_t)offer->responder_resources;
	id->rnr_retry_count = (uint8_t)offer->rnr_retry_count;
	if (event && !id->is_datagram)
		event->body.param.conn = (struct rdma_ucm_conn_param){
			.qp_num = id->remote_qpn,
			.srq = (uint8_t)offer->srq,
			.responder_resources = id->responder_resources,
			.initiator_depth = id->initiator_depth,
			.flow_control = (uint8_t)offer->flow_control,
			.retry_count = (uint8_t)offer->retry_count,
			.rnr_retry_count = id->rnr_retry_count,
		};
	put_private_data(event, id->is_datagram, offer);
}

static bool is_from_peer(const struct cm_id *id, const struct origin *origin)
{
	return id->is_remote == origin->is_remote && gid_equal(&id->dgid, &origin->way_back.dgid);
}

static struct list *bucket_of(struct cm *cm, uint32_t remote_id)
{
	return &cm->requested[remote_id % CM_BUCKETS];
}

static struct cm_id *find_passive(struct cm *cm, const struct origin *origin, uint32_t remote_id)
{
	list_for_each(struct cm_id, id, bucket_of(cm, remote_id), requested_node)
		if (id->remote_id == remote_id && is_from_peer(id, origin))
			return id;
	return NULL;
}

/* The type of queue pair that answers a request, or 0 if there is none. */
static uint8_t passive_type(const struct cm_message *request)
{
	if (request->attribute == CM_SIDR_REQ)
		return IBV_QPT_UD;
	if (request->transport == TRANSPORT_EXTENDED)
		return request->extended_transport == EXTENDED_XRC ? IBV_QPT_XRC_RECV : 0;
	return request->transport == TRANSPORT_RC   ? IBV_QPT_RC
	       : request->transport == TRANSPORT_UC ? IBV_QPT_UC
						    : 0;
}

/* Returns 0, or why the request is refused. */
static enum cm_reason screen(struct cm *cm, const struct origin *origin,
			     const struct cm_message *request, struct cm_id **listener)
{
	bool is_lookup = request->attribute == CM_SIDR_REQ;
	union ibv_gid wanted = gid_from_ip(&request->destination);
	uint16_t port = cm->management ? cm_subnet_adapter_port(cm, &origin->path) : 0;

	*listener = request->destination.any.sa_family && !(request->service_id >> 32)
			    ? cm_find_listener(cm, (uint16_t)(request->service_id >> 16), is_lookup,
					       &request->destination, port)
			    : NULL;
	if (!*listener ||
	    (cm->management ? !port : (request->pkey | PKEY_FULL_MEMBER) != DEFAULT_PKEY))
		return REJ_INVALID_SERVICE;
	if (passive_type(request) != (*listener)->qp_type)
		return REJ_INVALID_TRANSPORT;
	if (!origin->is_remote || cm->management)
		return 0;
	/* Another host must not reach what listens on a loopback address, or pose as a third. */
	if (!gid_equal(&wanted, &origin->way_back.sgid) ||
	    (!is_lookup && !gid_equal(&request->sgid, &origin->way_back.dgid)))
		return REJ_INVALID_GID;
	if (!is_lookup && (request->mtu < IBV_MTU_256 ||
			   request->mtu > fabric_port(cm->fabric, NETWORK_PORT)->mtu))
		return REJ_INVALID_MTU;
	return 0;
}

static void refuse_request(struct cm *cm, const struct origin *origin,
			   const struct cm_message *request, enum cm_reason reason)
{
	struct cm_message message = { CM_REJ, .reason = reason, .subject = CM_ABOUT_REQ };

	if (request->attribute == CM_SIDR_REQ) {
		message.attribute = CM_SIDR_REP;
		message.reason = reason == REJ_INVALID_SERVICE ? SIDR_UNSUPPORTED : SIDR_REJECTED;
	} else if (reason == REJ_INVALID_MTU) {
		message.info_bytes = 1;
		message.mtu = fabric_port(cm->fabric, NETWORK_PORT)->mtu;
	}
	answer(cm, origin, request, message);
}

static void ask_for_time(struct cm *cm, const struct cm_id *id, const struct origin *origin,
			 const struct cm_message *repeated)
{
	answer(cm, origin, repeated,
	       (struct cm_message){ CM_MRA, .local_id = id->local_id,
				    .subject = repeated->attribute == CM_REQ ? CM_ABOUT_REQ
									     : CM_ABOUT_REP,
				    .response_timeout = SERVICE_TIMEOUT });
}

static void take_request(struct cm *cm, const struct origin *origin,
			 const struct cm_message *request)
{
	struct cm_id *id = origin->is_remote ? find_passive(cm, origin, request->local_id) : NULL;
	struct cm_id *listener;

	if (id) {
		if (id->state == CM_REQ_RECEIVED && !id->is_datagram)
			ask_for_time(cm, id, origin, request);
		else if (id->state == CM_REP_SENT ||
			 (id->state == CM_FAILED && id->last_sent.attribute))
			repeat(cm, id);
		return;
	}

	enum cm_reason reason = screen(cm, origin, request, &listener);
	struct cm_event *event = reason ? NULL
					: cm_announce(cm, listener, &request->destination,
						      &request->source, origin->is_remote);

	if (!event) {
		refuse_request(cm, origin, request, reason ? reason : REJ_NO_RESOURCES);
		return;
	}
	id = event->child;
	if (cm->management) {
		id->port = cm_subnet_adapter_port(cm, &origin->path);
		id->path = origin->path;
		id->path.rate = (uint8_t)request->rate;
	}
	id->qp_type = listener->qp_type;
	id->transaction = request->transaction;
	id->dgid = origin->way_back.dgid;
	id->tos = listener->tos ? listener->tos : (uint8_t)request->traffic_class;
	id->ack_timeout = (uint8_t)request->ack_timeout;
	id->retry_count = (uint8_t)request->retry_count;
	if (!id->is_datagram)
		id->mtu = (uint8_t)request->mtu;
	take_offer(id, request, event);
	list_append(bucket_of(cm, id->remote_id), &id->requested_node);
	if (id->is_remote)
		cm_start_timer(cm, id, CM_TIMER_ANSWER);
}

static void take_lookup_reply(struct cm *cm, struct cm_id *id, const struct cm_message *reply)
{
	struct cm_event *event =
		cm_event_queue(id, reply->reason ? CM_EVENT_UNREACHABLE : CM_EVENT_ESTABLISHED,
			       (int)reply->reason);

	cm_enter(cm, id, CM_FAILED);
	if (event && !reply->reason)
		event->body.param.ud =
			(struct rdma_ucm_ud_param){ .qp_num = reply->qpn,
						    .qkey = reply->qkey,
						    .ah_attr = cm_ah_attr(id, &id->dgid) };
	put_private_data(event, true, reply);
}

static void take_reply(struct cm *cm, struct cm_id *id, const struct origin *origin,
		       const struct cm_message *reply)
{
	if (id->state == CM_REQ_SENT) {
		cm_enter(cm, id, CM_REP_RECEIVED);
		take_offer(id, reply, cm_event_queue(id, CM_EVENT_CONNECT_RESPONSE, 0));
	} else if (id->state == CM_REP_RECEIVED) {
		ask_for_time(cm, id, origin, reply);
	} else if (id->last_sent.attribute == CM_RTU || id->last_sent.attribute == CM_REJ) {
		repeat(cm, id);
	}
}

static void end_connection(struct cm *cm, struct cm_id *id, int status)
{
	finish(cm, id, CM_DISCONNECTED);
	cm_event_queue(id, CM_EVENT_DISCONNECTED, status);
}

static void take_refusal(struct cm *cm, struct cm_id *id, const struct cm_message *refusal)
{
	if (id->state == CM_REQ_SENT && refusal->reason == REJ_INVALID_SERVICE &&
	    cm_try_again(cm, id))
		return;
	if (is_connecting(id)) {
		finish(cm, id, CM_FAILED);
		id->last_sent.attribute = 0;
		put_private_data(cm_event_queue(id, CM_EVENT_REJECTED, (int)refusal->reason), false,
				 refusal);
	} else if (id->state == CM_ESTABLISHED || id->state == CM_DREQ_SENT) {
		end_connection(cm, id, 0);
	}
}

static void take_for_id(struct cm *cm, struct cm_id *id, const struct origin *origin,
			const struct cm_message *message)
{
	switch (message->attribute) {
	case CM_MRA:
		if (!id->was_given_time)
			id->tries = (uint8_t)min_u64(id->tries, CM_RETRY_TIMERS - 1);
		id->was_given_time = true;
		break;
	case CM_REJ:
		take_refusal(cm, id, message);
		break;
	case CM_REP:
		take_reply(cm, id, origin, message);
		break;
	case CM_RTU:
		cm_notify(cm, id, IBV_EVENT_COMM_EST);
		break;
	case CM_DREQ:
		cm_notify(cm, id, IBV_EVENT_COMM_EST); /* the RTU may have been lost */
		if (message->qpn == id->qpn && id->state >= CM_REP_RECEIVED &&
		    id->state <= CM_DREQ_SENT)
			end_connection(cm, id, 0);
		break;
	case CM_DREP:
		if (id->state == CM_DREQ_SENT)
			end_connection(cm, id, 0);
		break;
	default:
		if (id->state == CM_REQ_SENT &&
		    !(message->reason == SIDR_UNSUPPORTED && cm_try_again(cm, id)))
			take_lookup_reply(cm, id, message);
	}
}

static struct cm_id *find_by_local_id(struct cm *cm, uint32_t local_id)
{
	struct cm_id *id = table_get(&cm->ids, local_id % CM_MAX_IDS);

	return id && id->local_id == local_id && id->state >= CM_REQ_SENT ? id : NULL;
}

static struct cm_id *find_addressee(struct cm *cm, const struct origin *origin,
				    const struct cm_message *message)
{
	/* An active side that gives up before the REP does not know our ID. */
	struct cm_id *id = message->attribute == CM_REJ && !message->remote_id
				   ? find_passive(cm, origin, message->local_id)
				   : find_by_local_id(cm, message->remote_id);

	if (!id || id->is_datagram != (message->attribute == CM_SIDR_REP) ||
	    !is_from_peer(id, origin))
		return NULL;
	return !id->remote_id || id->remote_id == message->local_id ? id : NULL;
}

static bool take_mad(struct cm *cm, const struct address *address, const uint8_t *mad,
		     size_t length, struct origin origin)
{
	struct cm_message message;

	origin.way_back = (struct address){ address->dgid, address->sgid, 0, CM_HOP_LIMIT,
					    address->traffic_class };
	if (!cm_mad_decode(mad, length, &message))
		return false;
	if (message.attribute == CM_REQ || message.attribute == CM_SIDR_REQ) {
		take_request(cm, &origin, &message);
		return true;
	}

	struct cm_id *id = find_addressee(cm, &origin, &message);

	/* The reply does not wait for the program, so one that is stopped holds up no teardown. */
	if (message.attribute == CM_DREQ)
		answer(cm, &origin, &message, (struct cm_message){ CM_DREP });
	if (id)
		take_for_id(cm, id, &origin, &message);
	else if (message.attribute == CM_REP)
		answer(cm, &origin, &message,
		       (struct cm_message){ CM_REJ, .reason = REJ_INVALID_ID,
					    .subject = CM_ABOUT_REP });
	return id;
}

void cm_receive(struct cm *cm, const struct address *address, const uint8_t *mad, size_t length)
{
	struct port *port = fabric_port(cm->fabric, NETWORK_PORT);

	if (length == MAD_BYTES && tap_is_on(cm->fabric))
		tap_send_mad(cm->fabric, address, 0, DEFAULT_PKEY, mad);
	if (port_find_gid(port, &address->dgid) < 0 ||
	    !take_mad(cm, address, mad, length, (struct origin){ .is_remote = true }))
		port->counters[COUNT_CM_DROP]++;
}

void cm_receive_by_path(struct cm *cm, const struct cm_path *path, const struct address *address,
			const uint8_t *mad, size_t length)
{
	take_mad(cm, address, mad, length, (struct origin){ .is_remote = true, *path });
}

void cm_deliver_local(struct cm *cm)
{
	while (!list_empty(&cm->local_mads)) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses list_remove()'s effect */
		list_for_each(struct queued_mad, mad, &cm->local_mads, node) {
			take_mad(cm, &mad->address, mad->bytes, MAD_BYTES, (struct origin){ 0 });
			list_remove(&mad->node);
			free(mad);
		}
	}
}

/* ---- Giving up ---- */

static void give_up(struct cm *cm, struct cm_id *id, int error)
{
	if (id->state == CM_DREQ_SENT) {
		end_connection(cm, id, error == -ECONNREFUSED ? 0 : error);
		return;
	}
	if (id->state == CM_REQ_SENT && error == -ECONNREFUSED && cm_try_again(cm, id))
		return;
	send_refusal(cm, id, REJ_TIMEOUT, NULL, 0);
	/* A host without the port open is told as one on which nothing listens. */
	if (error != -ECONNREFUSED)
		cm_event_queue(id, CM_EVENT_UNREACHABLE, error);
	else if (id->is_datagram)
		cm_event_queue(id, CM_EVENT_UNREACHABLE, SIDR_UNSUPPORTED);
	else
		cm_event_queue(id, CM_EVENT_REJECTED, REJ_INVALID_SERVICE);
}

void cm_receive_error(struct cm *cm, const uint8_t *mad, size_t length, int error)
{
	struct cm_message message;
	struct cm_id *id = cm_mad_decode(mad, length, &message)
				   ? find_by_local_id(cm, message.local_id)
				   : NULL;

	if (id && id->is_remote && id->last_sent.attribute == message.attribute &&
	    (id->state == CM_REQ_SENT || id->state == CM_REP_SENT || id->state == CM_DREQ_SENT))
		give_up(cm, id, error);
}

static void expire(struct cm *cm, struct cm_id *id, enum cm_timer timer)
{
	if (timer == CM_TIMER_TIMEWAIT) {
		if (id->state == CM_DISCONNECTED)
			cm_event_queue(id, CM_EVENT_TIMEWAIT_EXIT, 0);
	} else if (timer == CM_TIMER_ANSWER ||
		   ++id->tries >= (id->state == CM_DREQ_SENT ? DISCONNECT_TRIES : TRIES)) {
		give_up(cm, id, -ETIMEDOUT);
	} else if (!id->is_remote) {
		send_and_await(cm, id, CM_REQ_SENT);
	} else {
		cm_start_timer(cm, id,
			       CM_TIMER_RETRY + (unsigned)min_u64(id->tries, CM_RETRY_TIMERS - 1));
		repeat(cm, id);
	}
}

const struct cm_protocol cm_infiniband = { .connect = connect_id,
					   .accept = accept_id,
					   .reject = reject_id,
					   .disconnect = disconnect_id,
					   .hang_up = hang_up,
					   .expire = expire };
