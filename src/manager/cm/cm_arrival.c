/*
 * What a datagram that arrives does to the IDs, and the answers that need no word of the program.
 */
#include "manager/cm/cm_connection.h"

#include "ipc/capture_feed.h"

/* What Linux asks for in an MRA: 69 seconds. */
#define SERVICE_TIMEOUT 24

/* An answer for which we keep no state. */
static void answer(struct cm *cm, const struct origin *origin, const struct cm_message *to,
		   struct cm_message message)
{
	message.transaction = to->transaction;
	message.local_id = message.local_id ? message.local_id : to->remote_id;
	message.remote_id = to->local_id;
	message.service_id = to->service_id;
	cm_transmit(cm, origin, &message);
}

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

/* A cluster's ports all have the same. */
static uint32_t network_mtu(const struct cm *cm)
{
	return fabric_port(cm->fabric, host_first_port(cm->fabric, 0))->mtu;
}

/* Returns 0, or why the request is refused. */
static enum cm_reason screen(struct cm *cm, const struct origin *origin,
			     const struct cm_message *request, struct cm_id **listener)
{
	bool is_lookup = request->attribute == CM_SIDR_REQ;
	union ibv_gid wanted = gid_from_ip(&request->destination);
	uint16_t port = cm->management ? cm_subnet_adapter_port(cm, &origin->path) : 0;
	uint16_t space = (uint16_t)(request->service_id >> 16);

	*listener = !request->destination.any.sa_family || request->service_id >> 32 ? NULL
		    : cm->management
			    ? cm_find_listener(cm, space, is_lookup, &request->destination, port)
			    : cm_find_listener_at(cm, space, is_lookup, &request->destination,
						  &origin->way_back.sgid);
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
	if (!is_lookup && (request->mtu < IBV_MTU_256 || request->mtu > network_mtu(cm)))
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
		message.mtu = network_mtu(cm);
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

/* Linux's next try comes just after the time that the MRA asks for. */
static void keep_request(struct cm *cm, struct cm_id *id, const struct origin *origin,
			 const struct cm_message *repeated)
{
	ask_for_time(cm, id, origin, repeated);
	cm_enter(cm, id, CM_REQ_RECEIVED);
	id->extensions = 1;
	cm_start_timer(cm, id, CM_TIMER_ANSWER);
}

/* As on Linux, each of the tries then gets the time that the peer has asked for. */
static void take_mra(struct cm *cm, struct cm_id *id, const struct cm_message *mra)
{
	uint64_t each_ns =
		timeout_code_ns((unsigned)min_u64(mra->response_timeout, SERVICE_TIMEOUT));

	if (!id->given_time_ns)
		id->given_time_ns = cm->now_ns;
	if (cm->now_ns - id->given_time_ns <= CM_MAX_RETRIES * each_ns)
		id->tries = (uint8_t)min_u64(id->tries, CM_RETRY_TIMERS - 1);
}

static void take_request(struct cm *cm, const struct origin *origin,
			 const struct cm_message *request)
{
	struct cm_id *id = origin->is_remote ? find_passive(cm, origin, request->local_id) : NULL;
	struct cm_id *listener;

	if (id) {
		if (id->state == CM_REQ_RECEIVED && !id->is_datagram)
			keep_request(cm, id, origin, request);
		else if (id->state == CM_REP_SENT ||
			 (id->state == CM_FAILED && id->last_sent.attribute))
			cm_repeat(cm, id);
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
		cm_repeat(cm, id);
	}
}

static void take_refusal(struct cm *cm, struct cm_id *id, const struct cm_message *refusal)
{
	if (id->state == CM_REQ_SENT && refusal->reason == REJ_INVALID_SERVICE &&
	    cm_try_again(cm, id))
		return;
	if (cm_is_connecting(id)) {
		cm_finish(cm, id, CM_FAILED);
		id->last_sent.attribute = 0;
		put_private_data(cm_event_queue(id, CM_EVENT_REJECTED, (int)refusal->reason), false,
				 refusal);
	} else if (id->state == CM_ESTABLISHED || id->state == CM_DREQ_SENT) {
		cm_end_connection(cm, id, 0);
	}
}

static void take_for_id(struct cm *cm, struct cm_id *id, const struct origin *origin,
			const struct cm_message *message)
{
	switch (message->attribute) {
	case CM_MRA:
		take_mra(cm, id, message);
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
			cm_end_connection(cm, id, 0);
		break;
	case CM_DREP:
		if (id->state == CM_DREQ_SENT)
			cm_end_connection(cm, id, 0);
		break;
	default:
		if (id->state == CM_REQ_SENT &&
		    !(message->reason == SIDR_UNSUPPORTED && cm_try_again(cm, id)))
			take_lookup_reply(cm, id, message);
	}
}

static struct cm_id *find_addressee(struct cm *cm, const struct origin *origin,
				    const struct cm_message *message)
{
	/* An active side that gives up before the REP does not know our ID. */
	struct cm_id *id = message->attribute == CM_REJ && !message->remote_id
				   ? find_passive(cm, origin, message->local_id)
				   : cm_find_by_local_id(cm, message->remote_id);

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
	uint16_t port = fabric_find_port(cm->fabric, &address->dgid);

	/* Within a cluster, it was captured as it was sent. */
	if (length == MAD_BYTES && capture_is_on(cm->fabric) && !fabric_is_cluster(cm->fabric))
		capture_send_mad(cm->fabric, address, 0, DEFAULT_PKEY, mad);
	if (port_has_guest(cm->fabric, port) && length == MAD_BYTES)
		cm_send_on_ethernet(cm, address, mad);
	else if (!port || !port_faces_network(cm->fabric, port) ||
		 !take_mad(cm, address, mad, length, (struct origin){ .is_remote = true }))
		cm_count_drop(cm, port ? host_of_port(cm->fabric, port) : 0);
}

void cm_receive_from_guest(struct cm *cm, const struct address *address, const uint8_t *mad)
{
	uint16_t port = fabric_find_port(cm->fabric, &address->dgid);

	if (!cm_has_link(cm, &address->sgid) || gid_is_loopback(&address->dgid))
		return;
	if (capture_is_on(cm->fabric))
		capture_send_mad(cm->fabric, address, 0, DEFAULT_PKEY, mad);
	if (!port || port_has_guest(cm->fabric, port))
		cm_send_on_ethernet(cm, address, mad);
	else if (!cm_has_link(cm, &address->dgid) ||
		 !take_mad(cm, address, mad, MAD_BYTES, (struct origin){ .is_remote = true }))
		cm_count_drop(cm, 0);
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
