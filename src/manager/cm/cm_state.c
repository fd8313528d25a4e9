/*
 * What every protocol's IDs share on the way to a connection: states, timers and new passive IDs.
 */
#include "manager/cm/cm_private.h"
#include "proto/bth.h"

/* Requests of other hosts: those unread at one listener, and all that are not yet established. */
#define MAX_UNREAD 1024
#define MAX_HALF_OPEN 8192

static uint64_t duration_ns(enum cm_timer timer)
{
	if (timer == CM_TIMER_ANSWER)
		return (CM_MAX_RETRIES + 1) * timeout_code_ns(CM_RESPONSE_TIMEOUT);
	/* Twice a packet's life, with the ACK delay. */
	if (timer == CM_TIMER_TIMEWAIT)
		return timeout_code_ns(CM_PACKET_LIFETIME + 2);
	return timeout_code_ns(CM_PACKET_LIFETIME + timer - CM_TIMER_RETRY);
}

int cm_refuse_state(const struct cm_id *id, const char *wanted)
{
	static const char *const names[] = { "new",
					     "bound",
					     "listening",
					     "resolved to an address",
					     "resolved to a route",
					     "connecting",
					     "waiting to be accepted",
					     "accepted",
					     "answered",
					     "connected",
					     "disconnecting",
					     "disconnected",
					     "rejected or timed out" };

	return refuse(-EINVAL, "ID %u is %s, and must be %s", id->number, names[id->state], wanted);
}

int cm_check_private(uint8_t length, enum cm_attribute attribute)
{
	return length > cm_private_bytes(attribute)
		       ? refuse(-EINVAL, "private_data_len is %u, above %u", length,
				cm_private_bytes(attribute))
		       : 0;
}

void cm_settle(struct cm *cm, struct cm_id *id)
{
	cm->half_open -= id->is_half_open;
	id->is_half_open = false;
}

void cm_enter(struct cm *cm, struct cm_id *id, enum cm_state state)
{
	id->state = state;
	list_remove(&id->timer_node);
	if (state == CM_ESTABLISHED)
		cm_settle(cm, id);
}

void cm_start_timer(struct cm *cm, struct cm_id *id, enum cm_timer timer)
{
	id->expires_ns = cm->now_ns + duration_ns(timer);
	list_append(&cm->timers[timer], &id->timer_node);
}

bool cm_try_again(struct cm *cm, struct cm_id *id)
{
	if (id->had_second_try)
		return false;
	id->had_second_try = true;
	cm_enter(cm, id, CM_REQ_SENT);
	cm_start_timer(cm, id, CM_TIMER_RETRY);
	return true;
}

struct cm_event *cm_announce(struct cm *cm, struct cm_id *listener, const union ip_address *own,
			     const union ip_address *peer, bool is_remote)
{
	if (is_remote &&
	    (listener->events_queued >= MAX_UNREAD || cm->half_open >= MAX_HALF_OPEN)) {
		cm_count_drop(cm, cm_host(cm, listener));
		return NULL;
	}

	struct cm_id *id =
		cm_id_create(cm, listener->channel, listener->port_space, listener->is_datagram);
	struct cm_event *event = id ? cm_event_queue(listener, CM_EVENT_CONNECT_REQUEST, 0) : NULL;

	if (!event) {
		if (id)
			cm_id_destroy(cm, id);
		return NULL;
	}
	event->child = id;
	event->body.id = id->number;
	id->is_unannounced = true;
	id->is_half_open = id->is_remote = is_remote;
	cm->half_open += is_remote;
	id->state = CM_REQ_RECEIVED;
	id->requested_ns = cm->now_ns;
	cm_set_addresses(cm, id, own, peer);
	return event;
}

int cm_notify(struct cm *cm, struct cm_id *id, uint32_t event)
{
	if (event != IBV_EVENT_COMM_EST)
		return refuse(-EINVAL, "the event is %u, and must be IBV_EVENT_COMM_EST", event);
	if (id->state != CM_REP_SENT)
		return id->state == CM_ESTABLISHED
			       ? refuse(-EISCONN, "ID %u is connected already", id->number)
			       : cm_refuse_state(id, "accepted");
	cm_enter(cm, id, CM_ESTABLISHED);
	cm_event_queue(id, CM_EVENT_ESTABLISHED, 0);
	return 0;
}

bool cm_is_parting(struct cm *cm)
{
	for (enum cm_timer timer = CM_TIMER_RETRY; timer < CM_TIMERS; timer++)
		list_for_each(struct cm_id, id, &cm->timers[timer], timer_node)
			if (id->state == CM_DREQ_SENT)
				return true;
	return false;
}

static struct cm_id *first_of(struct cm *cm, enum cm_timer timer)
{
	struct list *timers = &cm->timers[timer];

	return list_empty(timers) ? NULL : container_of(timers->next, struct cm_id, timer_node);
}

uint64_t cm_advance(struct cm *cm, uint64_t now_ns)
{
	uint64_t deadline_ns = UINT64_MAX;
	struct cm_id *id;

	cm->now_ns = now_ns;
	for (enum cm_timer timer = 0; timer < CM_TIMERS; timer++) {
		while ((id = first_of(cm, timer)) && id->expires_ns <= now_ns) {
			list_remove(&id->timer_node);
			cm->protocol->expire(cm, id, timer);
			if (!id->channel && list_empty(&id->timer_node))
				cm_id_free(cm, id);
		}
	}
	cm_deliver_local(cm);
	for (enum cm_timer timer = 0; timer < CM_TIMERS; timer++)
		if ((id = first_of(cm, timer)))
			deadline_ns = min_u64(deadline_ns, id->expires_ns);
	return deadline_ns;
}
