#include "front/uverbs/devx_events.h"

#include "util/owned.h"
#include "util/tokens.h"

#include <fcntl.h>

#define MAX_TYPES 16
/* As in Linux, a channel that is not read loses what comes beyond that, and says so. */
#define MAX_QUEUED 65536

struct event_channel {
	bool omits_data, has_overflowed;
	uint32_t queued;
	struct list events;
};

/* It is among the `subscriptions` of both its channel and its source. */
struct subscription {
	struct list channel_node, source_node;
	struct uobject *channel;
	const struct context *context;
	uint64_t cookie;
	uint32_t type, queued;
	int fd; /* an eventfd to signal instead, or -1 */
};

struct queued_eqe {
	struct list node;
	struct subscription *subscription;
	struct eqe eqe;
};

/* For all of the above. It is taken with the lock of a CQ or a queue pair. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list of_contexts = { &of_contexts, &of_contexts };

static void post(struct subscription *subscription, const struct eqe *eqe)
{
	struct event_channel *channel = subscription->channel->data;

	if (subscription->fd >= 0) {
		os_signal(subscription->fd);
		return;
	}
	if (channel->omits_data && subscription->queued)
		return;

	struct queued_eqe *event = channel->queued < MAX_QUEUED ? malloc(sizeof(*event)) : NULL;

	if (!event) {
		channel->has_overflowed = true;
		return;
	}
	*event = (struct queued_eqe){ .subscription = subscription, *eqe };
	list_append(&channel->events, &event->node);
	channel->queued++;
	subscription->queued++;
	tokens_add(subscription->channel->fd);
}

void devx_events_post(const struct context *context, const struct fw_object *source,
		      const struct eqe *eqe)
{
	struct uobject *object = source ? source->handle : NULL;

	scoped_mutex(&mutex);
	if (source && !object)
		return;
	list_for_each(struct subscription, subscription,
		      object ? &object->subscriptions : &of_contexts, source_node)
		if (subscription->type == eqe->type && subscription->context == context)
			post(subscription, eqe);
}

static void drop_event(struct event_channel *channel, struct queued_eqe *event)
{
	channel->queued--;
	event->subscription->queued--;
	list_remove(&event->node);
	free(event);
}

/* NO-REASON: these are the answers of a read. Gives 0 if the event has been withdrawn. */
static ssize_t take_event(struct uobject *object, uint8_t *buffer, size_t size)
{
	struct event_channel *channel = object->data;
	size_t length = sizeof(uint64_t) + (channel->omits_data ? 0 : sizeof(struct eqe));

	scoped_mutex(&mutex);
	if (list_empty(&channel->events))
		return 0;
	if (channel->has_overflowed || size < length) {
		channel->has_overflowed = false;
		tokens_add(object->fd);
		return size < length ? -EINVAL : -EOVERFLOW;
	}

	struct queued_eqe *event = container_of(channel->events.next, struct queued_eqe, node);

	memcpy(buffer, &event->subscription->cookie, sizeof(uint64_t));
	memcpy(buffer + sizeof(uint64_t), &event->eqe, length - sizeof(uint64_t));
	drop_event(channel, event);
	return (ssize_t)length;
}

ssize_t devx_events_read(struct uobject *channel, void *buffer, size_t size)
{
	ssize_t ret = 0;

	while (!ret)
		ret = tokens_take(channel->fd) ?: take_event(channel, buffer, size);
	return ret;
}

static void unsubscribe(struct subscription *subscription)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses list_remove()'s effect */
	struct event_channel *channel = subscription->channel->data;

	list_for_each(struct queued_eqe, event, &channel->events, node) {
		if (event->subscription != subscription)
			continue;
		drop_event(channel, event);
		if (subscription->channel->fd >= 0)
			tokens_withdraw(subscription->channel->fd);
	}
	list_remove(&subscription->channel_node);
	list_remove(&subscription->source_node);
	os_close(&subscription->fd);
	free(subscription);
}

void devx_events_forget(struct uobject *object)
{
	scoped_mutex(&mutex);
	while (!list_empty(&object->subscriptions)) {
		struct list *node = object->subscriptions.next;

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses list_remove()'s effect */
		unsubscribe(object->kind == U_DEVX_EVENTS
				    ? container_of(node, struct subscription, channel_node)
				    : container_of(node, struct subscription, source_node));
	}
}

void devx_events_forget_lock(void)
{
	pthread_mutex_init(&mutex, NULL);
}

static int create_channel(struct ucall *call)
{
	struct event_channel *channel = call->made->data = calloc(1, sizeof(*channel));
	uint64_t flags = NUMBER(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS);

	if (!channel || flags & ~(uint64_t)MLX5_IB_UAPI_DEVX_CR_EV_CH_FLAGS_OMIT_DATA)
		return channel ? refuse(-EINVAL, "flags %#" PRIx64 " are unknown", flags)
			       : refuse_memory("a channel");
	channel->omits_data = flags;
	list_init(&channel->events);

	int fd = tokens_create();

	if (fd < 0)
		return refuse_system(fd, "make an eventfd");
	if (owned_show(fd, call->made) || uobject_set_fd(call->made, fd)) {
		os_close(&fd);
		return refuse_memory("a channel");
	}
	ucall_give_handle(call, MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE, (uint64_t)fd);
	return 0;
}

static int add_subscription(const struct ucall *call, struct uobject *channel,
			    struct uobject *source, uint16_t type)
{
	bool redirects = ucall_attr(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM);
	int fd =
		redirects
			? owned_hide((int)sys_call(
				  SYS_fcntl, NUMBER(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_NUM),
				  F_DUPFD_CLOEXEC, 0))
			: -1;

	if (redirects && fd < 0)
		return refuse_system(fd, "take the eventfd");

	struct subscription *subscription = malloc(sizeof(*subscription));

	if (!subscription) {
		os_close(&fd);
		return refuse_memory("a subscription");
	}
	*subscription =
		(struct subscription){ .channel = channel,
				       ucall_context(call),
				       NUMBER(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE),
				       type,
				       .fd = fd };
	scoped_mutex(&mutex);
	list_append(&channel->subscriptions, &subscription->channel_node);
	list_append(source ? &source->subscriptions : &of_contexts, &subscription->source_node);
	return 0;
}

static int subscribe(struct ucall *call)
{
	struct uobject *channel = uobject_of_fd((int)ucall_handle(
			       call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE)),
		       *source = NULL;
	size_t count = ucall_input(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST).iov_len /
		       sizeof(uint16_t);
	uint16_t types[MAX_TYPES];
	int ret = 0;

	if (!channel || channel->kind != U_DEVX_EVENTS || !count || count > MAX_TYPES)
		return refuse(-EINVAL, "it needs an event channel, and 1 to %u types of event",
			      MAX_TYPES);
	if (ucall_attr(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE) &&
	    !(source = uobject_find(
		      call->file, U_DEVX,
		      ucall_handle(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE))))
		return refuse_as(-ENOENT);
	ucall_take(call, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST, types, sizeof(types));
	for (size_t i = 0; i < count; i++)
		if (!eqe_is_for(types[i], source ? source->fw->kind : FW_KINDS))
			return refuse(-EINVAL, "a %s has no event of type %#x",
				      source ? fw_kind_name(source->fw->kind) : "context",
				      types[i]);
	for (size_t i = 0; i < count && !ret; i++)
		ret = add_subscription(call, channel, source, types[i]);
	return ret;
}

const struct method devx_event_methods[] = {
	{ MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC,
	  create_channel, VERB_mlx5dv_devx_create_event_channel, U_DEVX_EVENTS, 0, 2 },
	{ MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT, subscribe,
	  VERB_mlx5dv_devx_subscribe_devx_event, MAKES_NOTHING, 0, 5 },
	{ 0 },
};
