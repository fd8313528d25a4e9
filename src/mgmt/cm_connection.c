/* Making and ending connections, and looking up UD services. */
#include "mgmt/cm_id.h"

#include <errno.h>
#include <string.h>

/* Room for private data in each message, less the 36 bytes of addresses in a request. */
#define REQ_PRIVATE_BYTES 56
#define REP_PRIVATE_BYTES 196
#define REJ_PRIVATE_BYTES 148
#define SIDR_REQ_PRIVATE_BYTES 180
#define SIDR_REP_PRIVATE_BYTES 136

/* IBTA 12.6.7.2 and 12.11.2. */
enum { REJ_TIMEOUT = 4, REJ_INVALID_SERVICE = 8, REJ_CONSUMER = 28, REJ_VENDOR_OPTION = 35 };
enum { SIDR_UNSUPPORTED = 1, SIDR_REJECTED = 2 };

#define MAX_RETRIES 7

/* What Linux's 16 tries of 4.3 seconds come to; and twice a packet's lifetime, with the ACK delay.
 */
static const uint64_t durations_ns[CM_TIMERS] = {
	[CM_TIMER_ANSWER] = 16 * (4096ULL << 20),
	[CM_TIMER_TIMEWAIT] = 4096ULL << (CM_PACKET_LIFETIME + 2),
};

static void enter(struct cm_id *id, enum cm_state state)
{
	id->state = state;
	list_remove(&id->timer_node);
}

static void start_timer(struct cm *cm, struct cm_id *id, enum cm_timer timer)
{
	id->expires_ns = cm->now_ns + durations_ns[timer];
	list_append(&cm->timers[timer], &id->timer_node);
}

/* Parts the two, leaves both in `state`, and returns the peer. */
static struct cm_id *part(struct cm_id *id, enum cm_state state)
{
	struct cm_id *peer = id->peer;

	enter(id, state);
	enter(peer, state);
	id->peer = peer->peer = NULL;
	return peer;
}

/* The receiver gets the whole field, padded with zeros, as it would from the wire. */
static void put_private_data(struct cm_event *event, bool is_datagram, const uint8_t *data,
			     uint8_t length, uint8_t field_bytes)
{
	if (is_datagram) {
		memcpy(event->body.param.ud.private_data, data, length);
		event->body.param.ud.private_data_len = field_bytes;
	} else {
		memcpy(event->body.param.conn.private_data, data, length);
		event->body.param.conn.private_data_len = field_bytes;
	}
}

static void report_refusal(struct cm_id *id, int reason, const uint8_t *data, uint8_t length)
{
	struct cm_event *event =
		id->is_datagram ? cm_event_queue(id, CM_EVENT_UNREACHABLE,
						 reason == REJ_INVALID_SERVICE ? SIDR_UNSUPPORTED
									       : SIDR_REJECTED)
				: cm_event_queue(id, CM_EVENT_REJECTED, reason);

	if (event)
		put_private_data(event, id->is_datagram, data, length,
				 id->is_datagram ? SIDR_REP_PRIVATE_BYTES : REJ_PRIVATE_BYTES);
}

static void refuse_peer(struct cm_id *id, int reason)
{
	static const uint8_t nothing[1];

	report_refusal(part(id, CM_FAILED), reason, nothing, 0);
}

/* Takes in a REQ or a REP. What one side initiates, the other responds to. */
static void receive_offer(struct cm_id *id, const struct rdma_ucm_conn_param *offer,
			  struct cm_event *event, uint8_t field_bytes)
{
	id->remote_qpn = offer->qp_num & QPN_MASK;
	id->remote_psn = id->peer->psn;
	id->responder_resources = offer->initiator_depth;
	id->initiator_depth = offer->responder_resources;
	id->rnr_retry_count = (uint8_t)min_u64(offer->rnr_retry_count, MAX_RETRIES);
	if (!event)
		return;
	if (!id->is_datagram)
		event->body.param.conn = (struct rdma_ucm_conn_param){
			.qp_num = id->remote_qpn,
			.srq = offer->srq,
			.responder_resources = id->responder_resources,
			.initiator_depth = id->initiator_depth,
			.flow_control = offer->flow_control,
			.retry_count = id->state == CM_REQ_RECEIVED ? id->retry_count : 0,
			.rnr_retry_count = id->rnr_retry_count,
		};
	put_private_data(event, id->is_datagram, offer->private_data, offer->private_data_len,
			 field_bytes);
}

int cm_connect(struct cm *cm, struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	uint8_t field_bytes = id->is_datagram ? SIDR_REQ_PRIVATE_BYTES : REQ_PRIVATE_BYTES;

	if (id->state != CM_ROUTE_RESOLVED || !param->valid ||
	    param->private_data_len > field_bytes)
		return -EINVAL;

	struct cm_id *listener = cm_find_listener(cm, id);

	if (!listener) {
		enter(id, CM_FAILED);
		report_refusal(id, REJ_INVALID_SERVICE, param->private_data, 0);
		return 0;
	}

	struct cm_id *passive =
		cm_id_create(cm, listener->channel, id->port_space, id->is_datagram);
	struct cm_event *event =
		passive ? cm_event_queue(listener, CM_EVENT_CONNECT_REQUEST, 0) : NULL;

	if (!event) {
		if (passive)
			cm_id_destroy(cm, passive);
		return -ENOMEM;
	}
	event->child = passive;
	event->body.id = passive->number;
	passive->is_unannounced = true;
	passive->tos = listener->tos ? listener->tos : id->tos;
	passive->ack_timeout = id->ack_timeout;
	cm_mirror_addresses(cm, passive, id);

	id->peer = passive;
	passive->peer = id;
	id->responder_resources = param->responder_resources;
	id->retry_count = passive->retry_count = (uint8_t)min_u64(param->retry_count, MAX_RETRIES);
	enter(id, CM_REQ_SENT);
	enter(passive, CM_REQ_RECEIVED);
	start_timer(cm, id, CM_TIMER_ANSWER);
	receive_offer(passive, param, event, field_bytes);
	return 0;
}

static int answer_lookup(struct cm_id *id, const struct rdma_ucm_conn_param *param)
{
	struct cm_id *active = part(id, CM_FAILED);
	struct cm_event *event = cm_event_queue(active, CM_EVENT_ESTABLISHED, 0);

	if (!event)
		return -ENOMEM;
	event->body.param.ud =
		(struct rdma_ucm_ud_param){ .qp_num = param->qp_num & QPN_MASK,
					    .qkey = CM_UDP_QKEY,
					    .ah_attr = cm_ah_attr(active, &active->dgid) };
	put_private_data(event, true, param->private_data, param->private_data_len,
			 SIDR_REP_PRIVATE_BYTES);
	return 0;
}

static void establish_passive(struct cm_id *id)
{
	if (id->state != CM_REP_SENT)
		return;
	enter(id, CM_ESTABLISHED);
	cm_event_queue(id, CM_EVENT_ESTABLISHED, 0);
}

int cm_accept(struct cm *cm, struct cm_id *id, const struct rdma_ucm_accept *command)
{
	const struct rdma_ucm_conn_param *param = &command->conn_param;

	/* Without parameters it is the active side, ready to use the connection. */
	if (!param->valid && id->state == CM_REP_RECEIVED) {
		enter(id, CM_ESTABLISHED);
		establish_passive(id->peer);
		return 0;
	}
	if (!param->valid || id->state != CM_REQ_RECEIVED ||
	    param->private_data_len >
		    (id->is_datagram ? SIDR_REP_PRIVATE_BYTES : REP_PRIVATE_BYTES))
		return -EINVAL;
	id->uid = command->uid;
	if (id->is_datagram)
		return answer_lookup(id, param);

	id->responder_resources = param->responder_resources;
	id->initiator_depth = param->initiator_depth;
	enter(id, CM_REP_SENT);
	start_timer(cm, id, CM_TIMER_ANSWER);
	enter(id->peer, CM_REP_RECEIVED);
	receive_offer(id->peer, param, cm_event_queue(id->peer, CM_EVENT_CONNECT_RESPONSE, 0),
		      REP_PRIVATE_BYTES);
	return 0;
}

static bool is_connecting(const struct cm_id *id)
{
	return id->state >= CM_REQ_SENT && id->state <= CM_REP_RECEIVED;
}

int cm_reject(struct cm_id *id, const struct rdma_ucm_reject *command)
{
	int reason = command->reason ? command->reason : REJ_CONSUMER;

	if (!is_connecting(id) || (reason != REJ_CONSUMER && reason != REJ_VENDOR_OPTION) ||
	    command->private_data_len >
		    (id->is_datagram ? SIDR_REP_PRIVATE_BYTES : REJ_PRIVATE_BYTES))
		return -EINVAL;
	report_refusal(part(id, CM_FAILED), reason, command->private_data,
		       command->private_data_len);
	return 0;
}

static void report_disconnect(struct cm *cm, struct cm_id *id)
{
	cm_event_queue(id, CM_EVENT_DISCONNECTED, 0);
	start_timer(cm, id, CM_TIMER_TIMEWAIT);
}

/* The reply does not wait for the peer's program, so one that is stopped holds up no teardown. */
int cm_disconnect(struct cm *cm, struct cm_id *id)
{
	if (id->state < CM_REQ_SENT)
		return -EINVAL;
	if (id->state == CM_ESTABLISHED) {
		report_disconnect(cm, part(id, CM_DISCONNECTED));
		report_disconnect(cm, id);
	}
	return 0;
}

int cm_notify(struct cm_id *id, uint32_t event)
{
	if (event != IBV_EVENT_COMM_EST)
		return -EINVAL;
	if (id->state != CM_REP_SENT)
		return id->state == CM_ESTABLISHED ? -EISCONN : -EINVAL;
	establish_passive(id);
	return 0;
}

void cm_hang_up(struct cm *cm, struct cm_id *id)
{
	if (id->peer && (id->state == CM_ESTABLISHED || id->peer->state == CM_ESTABLISHED))
		report_disconnect(cm, part(id, CM_DISCONNECTED));
	else if (id->peer)
		refuse_peer(id, id->state == CM_REQ_SENT ? REJ_TIMEOUT : REJ_CONSUMER);
	list_remove(&id->timer_node);
}

static void expire(struct cm_id *id, enum cm_timer timer)
{
	list_remove(&id->timer_node);
	if (timer == CM_TIMER_TIMEWAIT) {
		cm_event_queue(id, CM_EVENT_TIMEWAIT_EXIT, 0);
		return;
	}
	refuse_peer(id, REJ_TIMEOUT);
	cm_event_queue(id, CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

uint64_t cm_advance(struct cm *cm, uint64_t now_ns)
{
	uint64_t deadline_ns = UINT64_MAX;

	cm->now_ns = now_ns;
	for (enum cm_timer timer = 0; timer < CM_TIMERS; timer++) {
		while (!list_empty(&cm->timers[timer])) {
			struct cm_id *id =
				container_of(cm->timers[timer].next, struct cm_id, timer_node);

			if (id->expires_ns > now_ns) {
				deadline_ns = min_u64(deadline_ns, id->expires_ns);
				break;
			}
			expire(id, timer);
		}
	}
	return deadline_ns;
}
