/* What an ID sends: for the program's commands, and when its timer expires. */
#include "manager/cm/cm_connection.h"

#include "abi/identity.h"
#include "ipc/capture_feed.h"

#define PERMISSIVE_LIDS 0xffffffffU

/* Our tries start sooner than Linux's, and end at about the same time. */
#define TRIES 19
#define DISCONNECT_TRIES 6

/* ---- Sending ---- */

void cm_send_on_ethernet(struct cm *cm, const struct address *address, const uint8_t *mad)
{
	uint16_t port = fabric_find_guest(cm->fabric, &address->dgid);

	if (!port) {
		if (cm->network)
			cm->network->send(cm->network, address, mad);
	} else if (cm_has_link(cm, &address->sgid) && cm_has_link(cm, &address->dgid)) {
		cm->give_to_guest(cm, port, address, mad);
	}
}

void cm_transmit(struct cm *cm, const struct origin *to, const struct cm_message *message)
{
	struct queued_mad *mad = malloc(sizeof(*mad));

	if (!mad)
		return;
	mad->address = to->way_back;
	cm_mad_encode(message, mad->bytes);
	if (!cm->management && capture_is_on(cm->fabric))
		capture_send_mad(cm->fabric, &mad->address, 0, DEFAULT_PKEY, mad->bytes);
	if (!to->is_remote) {
		list_append(&cm->local_mads, &mad->node);
		return;
	}
	if (cm->management)
		cm_subnet_send(cm, &to->path, mad->bytes);
	else
		cm_send_on_ethernet(cm, &mad->address, mad->bytes);
	free(mad);
}

static struct origin peer_of(struct cm *cm, const struct cm_id *id)
{
	return (struct origin){ { fabric_port(cm->fabric, id->port)->gids[id->sgid_index].gid,
				  id->dgid, 0, CM_HOP_LIMIT, id->tos },
				id->is_remote,
				id->path };
}

void cm_repeat(struct cm *cm, const struct cm_id *id)
{
	struct origin peer = peer_of(cm, id);

	cm_transmit(cm, &peer, &id->last_sent);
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
	id->given_time_ns = 0;
	/* An ID of this fabric is sure to have our message, so it is as if it had sent an MRA. */
	id->extensions = id->is_remote || id->is_datagram ? 0 : CM_MAX_RETRIES;
	cm_start_timer(cm, id, id->is_remote ? CM_TIMER_RETRY : CM_TIMER_ANSWER);
	cm_repeat(cm, id);
}

void cm_finish(struct cm *cm, struct cm_id *id, enum cm_state state)
{
	cm_enter(cm, id, state);
	if (state == CM_DISCONNECTED || id->is_remote)
		cm_start_timer(cm, id, CM_TIMER_TIMEWAIT);
}

void cm_end_connection(struct cm *cm, struct cm_id *id, int status)
{
	cm_finish(cm, id, CM_DISCONNECTED);
	cm_event_queue(id, CM_EVENT_DISCONNECTED, status);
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
	cm_finish(cm, id, CM_FAILED);
	if (!is_lookup_of_ours)
		cm_repeat(cm, id);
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
	message->response_timeout = CM_RESPONSE_TIMEOUT;
	message->max_retries = CM_MAX_RETRIES;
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
		cm_repeat(cm, id);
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
	cm_finish(cm, id, CM_FAILED);
	cm_repeat(cm, id);
	return 0;
}

static int reject_id(struct cm *cm, struct cm_id *id, const struct rdma_ucm_reject *command)
{
	enum cm_reason reason = command->reason ? command->reason : REJ_CONSUMER;

	if (!cm_is_connecting(id))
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
	else if (cm_is_connecting(id))
		send_refusal(cm, id, id->state == CM_REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER, NULL,
			     0);
}

/* ---- Giving up ---- */

static void give_up(struct cm *cm, struct cm_id *id, int error)
{
	if (id->state == CM_DREQ_SENT) {
		cm_end_connection(cm, id, error == -ECONNREFUSED ? 0 : error);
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

struct cm_id *cm_find_by_local_id(struct cm *cm, uint32_t local_id)
{
	struct cm_id *id = table_get(&cm->ids, local_id % CM_MAX_IDS);

	return id && id->local_id == local_id && id->state >= CM_REQ_SENT ? id : NULL;
}

void cm_receive_error(struct cm *cm, const uint8_t *mad, size_t length, int error)
{
	struct cm_message message;
	struct cm_id *id = cm_mad_decode(mad, length, &message)
				   ? cm_find_by_local_id(cm, message.local_id)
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
	} else if (timer == CM_TIMER_ANSWER && id->extensions) {
		id->extensions--;
		cm_start_timer(cm, id, CM_TIMER_ANSWER);
	} else if (timer == CM_TIMER_ANSWER ||
		   ++id->tries >= (id->state == CM_DREQ_SENT ? DISCONNECT_TRIES : TRIES)) {
		give_up(cm, id, -ETIMEDOUT);
	} else if (!id->is_remote) {
		send_and_await(cm, id, CM_REQ_SENT);
	} else {
		cm_start_timer(cm, id,
			       CM_TIMER_RETRY + (unsigned)min_u64(id->tries, CM_RETRY_TIMERS - 1));
		cm_repeat(cm, id);
	}
}

const struct cm_protocol cm_infiniband = { .ack_timeout = CM_PACKET_LIFETIME + 1,
					   .rejection = REJ_CONSUMER,
					   .connect = connect_id,
					   .accept = accept_id,
					   .reject = reject_id,
					   .disconnect = disconnect_id,
					   .hang_up = hang_up,
					   .expire = expire };
