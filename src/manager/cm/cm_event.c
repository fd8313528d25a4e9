/* The queues of events that wait for a program to read them. */
#include "manager/cm/cm_private.h"

struct cm_event *cm_event_queue(struct cm_id *id, enum cm_event_type type, int status)
{
	/*
	 * Until it accepts, the library has no name for a passive ID, and the kernel tells it
	 * nothing.
	 */
	struct cm_event *event = id->uid ? calloc(1, sizeof(*event)) : NULL;

	if (!event)
		return NULL;
	event->id = id;
	event->body.uid = id->uid;
	event->body.id = id->number;
	event->body.event = type;
	event->body.status = (uint32_t)status;
	id->events_queued++;
	list_append(&id->events, &event->id_node);
	list_append(&id->channel->events, &event->node);
	id->channel->count_event(id->channel, 1);
	return event;
}

void cm_event_set_data(struct cm_event *event, bool is_datagram, const uint8_t *data,
		       uint8_t length)
{
	if (is_datagram) {
		memcpy(event->body.param.ud.private_data, data, length);
		event->body.param.ud.private_data_len = length;
	} else {
		memcpy(event->body.param.conn.private_data, data, length);
		event->body.param.conn.private_data_len = length;
	}
}

int cm_event_get(struct cm_channel *channel, struct rdma_ucm_event_resp *body)
{
	if (list_empty(&channel->events))
		return refuse(-EAGAIN, "there is no event");

	struct cm_event *event = container_of(channel->events.next, struct cm_event, node);

	list_remove(&event->node);
	list_remove(&event->id_node);
	*body = event->body;
	event->id->events_queued--;
	event->id->events_reported++;
	if (event->join)
		event->join->events_reported++;
	if (event->child)
		event->child->is_unannounced = false;
	free(event);
	return sizeof(*body);
}

/* Moves the events from the ID's channel to the end of `to`. */
static void take_out(struct cm_id *id, const struct cm_join *join, struct list *to)
{
	list_for_each(struct cm_event, event, &id->events, id_node) {
		if (join && event->join != join)
			continue;
		list_remove(&event->node);
		list_append(to, &event->node);
		id->channel->count_event(id->channel, -1);
	}
}

void cm_event_purge(struct cm *cm, struct cm_id *id, const struct cm_join *join)
{
	struct list purged;

	list_init(&purged);
	take_out(id, join, &purged);
	list_for_each(struct cm_event, event, &purged, node) {
		list_remove(&event->id_node);
		id->events_queued--;
		if (event->child)
			cm_id_destroy(cm, event->child);
		free(event);
	}
}

static void change_channel(struct cm_id *id, struct cm_channel *to)
{
	list_remove(&id->channel_node);
	list_append(&to->ids, &id->channel_node);
	id->channel = to;
}

void cm_event_migrate(struct cm_id *id, struct cm_channel *to)
{
	struct list moved;

	list_init(&moved);
	take_out(id, NULL, &moved);
	change_channel(id, to);
	list_for_each(struct cm_event, event, &moved, node) {
		list_append(&to->events, &event->node);
		to->count_event(to, 1);
		if (event->child)
			change_channel(event->child, to);
	}
}
