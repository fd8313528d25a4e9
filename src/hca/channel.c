#include "hca/channel.h"

#include "hca/cq.h"
#include "ipc/explain.h"
#include "util/os.h"
#include "util/owned.h"
#include "util/tokens.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

int channel_create(struct context *context, struct channel **result)
{
	int ret = context_enter(context);

	if (ret)
		return ret;

	int fd = tokens_create();

	if (fd < 0)
		return refuse_system(fd, "make an eventfd");

	struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel || owned_show(fd, channel)) {
		os_close(&fd);
		free(channel);
		return refuse_memory("a channel");
	}
	channel->ibv = (struct ibv_comp_channel){ .context = &context->verbs.context, .fd = fd };
	object_describe(&channel->object, NULL, OBJECT_CHANNEL);
	pthread_mutex_init(&channel->mutex, NULL);
	list_init(&channel->ready);
	list_init(&channel->unfinished);
	list_append(&context->channels, &channel->object.node);
	*result = channel;
	return 0;
}

int channel_destroy(struct channel *channel)
{
	if (channel->ibv.refcnt && !object_is_inherited(&channel->object))
		return refuse(-EBUSY, "the completion channel is still used by %d CQs",
			      channel->ibv.refcnt);
	if (!object_is_inherited(&channel->object))
		list_remove(&channel->object.node);
	owned_close(&channel->ibv.fd, channel);
	object_free(channel, &channel->object);
	return 0;
}

void channel_end(struct channel *channel)
{
	channel->has_ended = true;
	tokens_flood(owned_by(channel->ibv.fd, channel));
}

void channel_post(struct cq *cq)
{
	struct channel *channel = to_channel(cq->ibv.channel);

	pthread_mutex_lock(&channel->mutex);
	if (!cq->channel_entry.pending++)
		list_append(&channel->ready, &cq->channel_entry.ready_node);
	pthread_mutex_unlock(&channel->mutex);
	tokens_add(owned_by(channel->ibv.fd, channel));
}

void channel_note_unfinished(struct cq *cq)
{
	struct channel *channel = to_channel(cq->ibv.channel);

	pthread_mutex_lock(&channel->mutex);
	if (list_empty(&cq->channel_entry.unfinished_node))
		list_append(&channel->unfinished, &cq->channel_entry.unfinished_node);
	pthread_mutex_unlock(&channel->mutex);
}

void channel_purge(struct cq *cq)
{
	struct channel *channel = to_channel(cq->ibv.channel);
	struct channel_entry *entry = &cq->channel_entry;

	pthread_mutex_lock(&channel->mutex);
	list_remove(&entry->ready_node);
	list_remove(&entry->unfinished_node);
	for (; entry->pending; entry->pending--)
		tokens_withdraw(owned_by(channel->ibv.fd, channel));
	pthread_mutex_unlock(&channel->mutex);
}

static struct cq *take_ready(struct channel *channel)
{
	struct cq *cq = NULL;

	pthread_mutex_lock(&channel->mutex);
	if (!list_empty(&channel->ready)) {
		cq = container_of(channel->ready.next, struct cq, channel_entry.ready_node);
		list_remove(&cq->channel_entry.ready_node);
		if (--cq->channel_entry.pending)
			list_append(&channel->ready, &cq->channel_entry.ready_node);
		cq->channel_entry.handed++;
	}
	pthread_mutex_unlock(&channel->mutex);
	return cq;
}

/*
 * perftest and others arm, poll one batch and sleep. On hardware the rest of their completions
 * come later and wake them; here they are in the CQ already. So a thread that is about to sleep on
 * an armed CQ that is not empty gets an event, which the specification allows.
 */
static struct cq *take_unfinished(struct channel *channel)
{
	struct cq *found = NULL;

	pthread_mutex_lock(&channel->mutex);
	if (list_empty(&channel->ready)) {
		list_for_each(struct cq, cq, &channel->unfinished, channel_entry.unfinished_node) {
			if (!cq_is_armed_with_completions(cq)) {
				list_remove(&cq->channel_entry.unfinished_node);
				continue;
			}
			if (!(fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK) && cq_try_disarm(cq)) {
				list_remove(&cq->channel_entry.unfinished_node);
				cq->channel_entry.handed++;
				found = cq;
			}
			break;
		}
	}
	pthread_mutex_unlock(&channel->mutex);
	return found;
}

int channel_get_event(struct channel *channel, struct cq **result)
{
	if (object_is_inherited(&channel->object))
		return refuse(-EIO, "the completion channel belongs to the parent process");

	for (*result = take_unfinished(channel); !*result;) {
		int ret = tokens_take(channel->ibv.fd);
		/* Read first, so that no last event is missed. */
		bool has_ended = channel->has_ended;

		if (ret)
			return refuse_system(ret, "read the channel");
		if (!(*result = take_ready(channel)) && has_ended)
			return refuse(-EIO, "the channel's device has gone");
	}
	return 0;
}
