#include "front/verbs/channel.h"

#include "hca/cq_setup.h"
#include "hca/cqe_ring.h"
#include "ipc/doorbell.h"
#include "util/owned.h"
#include "util/tokens.h"

static uint32_t serials;

/* While a waiting thread serves the CQs. Its channel's first event then needs no token. */
static THREAD_LOCAL struct {
	uint32_t serial;
	struct cq_handle *taken;
} taker;

int channel_init(struct channel *channel, struct context *context)
{
	int ret = context_enter(context);

	if (ret)
		return ret;

	int fd = tokens_create();

	if (fd < 0)
		return refuse_system(fd, "make an eventfd");
	if (owned_show(fd, channel)) {
		os_close(&fd);
		return refuse_memory("a channel");
	}
	channel->ibv =
		(struct ibv_comp_channel){ .context = &context_handle(context)->verbs.context,
					   .fd = fd };
	object_describe(&channel->object, context, OBJECT_CHANNEL);
	channel->serial = ++serials ?: ++serials;
	pthread_mutex_init(&channel->mutex, NULL);
	list_init(&channel->ready);
	list_init(&channel->unfinished);
	list_append(&context_handle(context)->channels, &channel->object.node);
	return 0;
}

int channel_fini(struct channel *channel)
{
	if (channel->ibv.refcnt && !object_is_inherited(&channel->object))
		return refuse(-EBUSY, "the completion channel is still used by %d CQs",
			      channel->ibv.refcnt);
	if (!object_is_inherited(&channel->object))
		list_remove(&channel->object.node);
	owned_close(&channel->ibv.fd, channel);
	return 0;
}

void channel_end(struct channel *channel)
{
	channel->has_ended = true;
	tokens_flood(owned_by(channel->ibv.fd, channel));
	doorbell_wake_waiters(&channel->object.hca->session, channel_bit(channel));
}

void channel_post(struct cq *cq)
{
	struct cq_handle *handle = cq_handle(cq);
	struct channel *channel = to_channel(handle->ibv.channel);

	pthread_mutex_lock(&channel->mutex);
	if (channel->serial == taker.serial && !taker.taken && list_empty(&channel->ready)) {
		taker.taken = handle;
		handle->handed++;
		pthread_mutex_unlock(&channel->mutex);
		return;
	}
	if (!handle->pending++)
		list_append(&channel->ready, &handle->ready_node);
	pthread_mutex_unlock(&channel->mutex);
	tokens_add(owned_by(channel->ibv.fd, channel));
	doorbell_wake_waiters(cq->session, channel_bit(channel));
}

void channel_note_unfinished(struct cq *cq)
{
	struct cq_handle *handle = cq_handle(cq);
	struct channel *channel = to_channel(handle->ibv.channel);

	scoped_mutex(&channel->mutex);
	if (list_empty(&handle->unfinished_node))
		list_append(&channel->unfinished, &handle->unfinished_node);
}

void channel_purge(struct cq *cq)
{
	struct cq_handle *handle = cq_handle(cq);
	struct channel *channel = to_channel(handle->ibv.channel);

	scoped_mutex(&channel->mutex);
	list_remove(&handle->ready_node);
	list_remove(&handle->unfinished_node);
	for (; handle->pending; handle->pending--)
		tokens_withdraw(owned_by(channel->ibv.fd, channel));
}

static struct cq_handle *take_ready(struct channel *channel)
{
	struct cq_handle *handle = NULL;

	scoped_mutex(&channel->mutex);
	if (!list_empty(&channel->ready)) {
		handle = container_of(channel->ready.next, struct cq_handle, ready_node);
		list_remove(&handle->ready_node);
		if (--handle->pending)
			list_append(&channel->ready, &handle->ready_node);
		handle->handed++;
	}
	return handle;
}

static bool is_unfinished(struct cq *cq)
{
	if (!cq->ring)
		return cq_is_armed_with_completions(cq);
	return (load_relaxed(&cq->record->arming) & CQ_ARMING_MASK) == CQ_ARMED &&
	       cqe_ring_unread(cq);
}

/*
 * A ConnectX gives an event when a CQ is armed that has unpolled completions, and programs that
 * poll one batch for each event need that. We give it only to a thread that is about to sleep.
 */
static struct cq_handle *take_unfinished(struct channel *channel)
{
	struct cq_handle *found = NULL;

	scoped_mutex(&channel->mutex);
	if (list_empty(&channel->ready)) {
		list_for_each(struct cq_handle, handle, &channel->unfinished, unfinished_node) {
			if (!is_unfinished(&handle->cq)) {
				list_remove(&handle->unfinished_node);
				continue;
			}
			if (!(fcntl(channel->ibv.fd, F_GETFL) & O_NONBLOCK) &&
			    cq_try_disarm(&handle->cq)) {
				list_remove(&handle->unfinished_node);
				handle->handed++;
				found = handle;
			}
			break;
		}
	}
	return found;
}

static bool has_event(struct channel *channel)
{
	scoped_mutex(&channel->mutex);
	return !list_empty(&channel->ready) || channel->has_ended;
}

int channel_silent_fd(const struct cq *cq)
{
	struct ibv_comp_channel *channel = cq->object.handle ? cq_handle(cq)->ibv.channel : NULL;

	return channel && !has_event(to_channel(channel)) ? channel->fd : -1;
}

static struct cq_handle *serve_cqs(struct hca *hca, uint32_t serial)
{
	taker.serial = serial;
	taker.taken = NULL;
	if (cq_serve_doorbells(hca) != NEVER)
		os_signal(hca->session.doorbell);
	taker.serial = 0;
	return taker.taken;
}

/* Returns 0 with an event, or once there is one to read, or if the read is to fail. */
static int await_event(struct channel *channel, struct cq_handle **taken)
{
	struct hca *hca = channel->object.hca;
	uint32_t serial = channel->serial, rings = doorbell_waiter_rings(&hca->session);
	uint8_t bit = channel_bit(channel);
	int fd = channel->ibv.fd;
	bool waits = !has_event(channel) && owned_by(fd, channel) >= 0 &&
		     !(fcntl(fd, F_GETFL) & O_NONBLOCK);

	while (waits) {
		if (doorbell_wait(&hca->session, rings, bit))
			return -EINTR;
		scoped_hca_lock(hca);
		if ((*taken = serve_cqs(hca, serial)))
			break;
		rings = doorbell_waiter_rings(&hca->session);
		/* As in the kernel, it waits for good on a channel that has been destroyed. */
		waits = owned_by(fd, channel) < 0 || channel->serial != serial ||
			!has_event(channel);
	}
	return 0;
}

int channel_get_event(struct channel *channel, struct cq_handle **result)
{
	if (object_is_inherited(&channel->object))
		return refuse(-EIO, "the completion channel belongs to the parent process");

	for (*result = take_unfinished(channel); !*result;) {
		waiter_sleep(WAITS_FOR_CQ_EVENT, channel->ibv.fd);

		int ret = await_event(channel, result);

		if (!ret && !*result)
			ret = tokens_take(channel->ibv.fd);
		waiter_wake();
		if (*result)
			break;

		/* Read first, so that no last event is missed. */
		bool has_ended = channel->has_ended;

		if (ret)
			return refuse_system(ret, "read the channel");
		if (!(*result = take_ready(channel)) && has_ended)
			return refuse(-EIO, "the channel's device has gone");
	}
	return 0;
}
