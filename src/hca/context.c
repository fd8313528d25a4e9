#include "hca/context.h"

#include "hca/channel.h"
#include "hca/qp.h"
#include "hca/sharing.h"
#include "ipc/explain.h"
#include "util/os.h"
#include "util/owned.h"
#include "util/tokens.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct queued_event {
	struct list node, object_node;
	struct object *object;
	struct ibv_async_event event;
};

static struct list contexts = { &contexts, &contexts };

static struct context *internal_contexts[MAX_DEVICES];

static int events_fd(const struct context *context)
{
	return owned_by(context->verbs.context.async_fd, context);
}

static void enlist(struct context *context)
{
	for (uint32_t i = 0; i < MAX_PORTS; i++)
		for (enum port_change change = 0; change < PORT_CHANGES; change++)
			context->changes[i][change] =
				context_device(context)->ports[i].changes[change];
	object_describe(&context->object, context, OBJECT_CONTEXT);
	for (unsigned kind = 0; kind < RESOURCE_KINDS; kind++)
		list_init(&context->objects[kind]);
	pthread_mutex_init(&context->events_mutex, NULL);
	list_init(&context->events);
	list_init(&context->channels);
	context->has_ended = false;
	if (context->is_internal)
		return;
	list_append(&contexts, &context->node);
	context->key =
		key_list(context, &(struct key_record){ .kind = KEY_CONTEXT,
							.device = (uint16_t)context->device });
}

struct context *context_internal(uint32_t device)
{
	struct context **internal = &internal_contexts[device % MAX_DEVICES];

	if (!*internal && (*internal = calloc(1, sizeof(**internal)))) {
		(*internal)->device = device;
		(*internal)->is_internal = true;
		(*internal)->verbs.context.num_comp_vectors = 1;
		enlist(*internal);
	}
	return *internal;
}

int context_open(struct ibv_device *ibv_device, uint32_t device, int imported_fd,
		 struct context **result)
{
	int ret = adapter_start();

	if (ret)
		return ret;
	if (session.fabric->devices[device].is_removed)
		return refuse(-ENODEV, "a fault has removed %s", ibv_device->name);

	int async_fd = tokens_create();

	if (async_fd < 0)
		return refuse_system(async_fd, "make an eventfd");

	int cmd_fd = imported_fd < 0 ? sharing_make_descriptor(device) : imported_fd;
	struct context *context = cmd_fd < 0 ? NULL : calloc(1, sizeof(*context));

	if (!context || owned_show(async_fd, context) || owned_show(cmd_fd, context)) {
		ret = cmd_fd < 0 ? cmd_fd : refuse_memory("a context");
		free(context);
		if (imported_fd < 0)
			os_close(&cmd_fd);
		os_close(&async_fd);
		return ret;
	}
	context->device = device;
	context->verbs.sz = sizeof(context->verbs);
	context->verbs.context = (struct ibv_context){
		.device = ibv_device,
		.cmd_fd = cmd_fd,
		.async_fd = async_fd,
		.num_comp_vectors = (int)adapter_limits()->completion_vectors,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	enlist(context);
	*result = context;
	return 0;
}

void context_linger(struct context *context)
{
	context->lingers = true;
	owned_close(&context->verbs.context.cmd_fd, context);
	owned_close(&context->verbs.context.async_fd, context);
}

void context_close(struct context *context)
{
	if (!object_is_inherited(&context->object)) {
		list_remove(&context->node);
		if (context->key)
			key_unlist(context->key);
		list_for_each(struct queued_event, queued, &context->events, node)
			free(queued);
		while (!list_empty(&context->channels))
			list_remove(context->channels.next);
	}
	context_linger(context);
	object_free(context, &context->object);
}

void context_end(struct context *context)
{
	if (atomic_exchange(&context->has_ended, true))
		return;
	tokens_flood(events_fd(context));
	list_for_each(struct channel, channel, &context->channels, object.node)
		channel_end(channel);
}

int context_enter(struct context *context)
{
	int ret = adapter_start();

	if (!ret && context->is_dead)
		return refuse(-EIO, "%s has had a fatal error, and must be closed and opened again",
			      context_device(context)->name);
	if (ret || !object_is_inherited(&context->object))
		return ret;

	/* The inherited descriptor carries the parent's events. */
	int async_fd = events_fd(context);
	int fresh = tokens_create();

	if (fresh < 0)
		return refuse_system(fresh, "make an eventfd");
	fcntl(fresh, F_SETFL, fcntl(async_fd, F_GETFL));
	sys_call(SYS_dup3, fresh, async_fd, O_CLOEXEC);
	os_close(&fresh);
	enlist(context);
	return 0;
}

struct port *context_port(const struct context *context, uint32_t number)
{
	struct device *device = context_device(context);

	if (number < 1 || number > device->port_count)
		return refuse(NULL, "port %u is not among the device's ports, 1 to %u", number,
			      device->port_count);
	return &device->ports[number - 1];
}

/* A queue pair's reason is the one that was left for it, and any other is the thread's. */
static void tell_if_error(const struct context *context, const struct ibv_async_event *event)
{
	const char *name = event_name(event->event_type), *device = context_device(context)->name;

	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_PATH_MIG_ERR:
		qp_recall_cause(event->element.qp->qp_num);
		tell("QP %#x gets %s", event->element.qp->qp_num, name);
		break;
	case IBV_EVENT_WQ_FATAL:
		qp_recall_cause(event->element.wq->wq_num);
		tell("WQ %#x gets %s", event->element.wq->wq_num, name);
		break;
	case IBV_EVENT_CQ_ERR:
		tell("CQ %u gets %s", event->element.cq->handle, name);
		break;
	case IBV_EVENT_SRQ_ERR:
		tell("SRQ %u gets %s", event->element.srq->handle, name);
		break;
	case IBV_EVENT_PORT_ERR:
		tell("%s:%d gets %s", device, event->element.port_num, name);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		tell("%s gets %s", device, name);
		break;
	default:
		break;
	}
}

COLD void context_raise(struct context *context, struct object *object,
			struct ibv_async_event event)
{
	struct queued_event *queued = context->is_internal ? NULL : malloc(sizeof(*queued));

	if (!queued)
		return;
	tell_if_error(context, &event);
	queued->object = object;
	queued->event = event;
	pthread_mutex_lock(&context->events_mutex);
	list_append(&context->events, &queued->node);
	list_append(&(object ? object : &context->object)->async_queued, &queued->object_node);
	tokens_add(events_fd(context));
	pthread_mutex_unlock(&context->events_mutex);
}

struct list *context_list(void)
{
	return &contexts;
}

static void report_port(struct context *context, uint32_t number)
{
	static const enum ibv_event_type types[PORT_CHANGES] = {
		IBV_EVENT_PORT_ACTIVE, IBV_EVENT_GID_CHANGE, IBV_EVENT_LID_CHANGE,
		IBV_EVENT_PKEY_CHANGE, IBV_EVENT_SM_CHANGE,  IBV_EVENT_CLIENT_REREGISTER
	};

	for (enum port_change change = 0; change < PORT_CHANGES; change++) {
		uint32_t count = context_port(context, number)->changes[change];
		uint32_t *seen = &context->changes[number - 1][change];

		/* Each change of state is told. Of the others, only that there was one. */
		while (*seen != count) {
			*seen = change == CHANGE_STATE ? *seen + 1 : count;
			explain(context_port(context, number)->is_cut
					? "a fault has cut its link"
					: "its link is down, or not yet active");
			context_raise(context, NULL,
				      (struct ibv_async_event){
					      .element.port_num = (int)number,
					      .event_type = change == CHANGE_STATE && *seen % 2
								    ? IBV_EVENT_PORT_ERR
								    : types[change] });
		}
	}
}

void context_report_port_changes(void)
{
	list_for_each(struct context, context, &contexts, node)
		for (uint32_t number = 1; number <= context_device(context)->port_count; number++)
			report_port(context, number);
}

void context_purge_events(struct object *object)
{
	struct context *context = object->context;

	pthread_mutex_lock(&context->events_mutex);
	list_for_each(struct queued_event, queued, &object->async_queued, object_node) {
		list_remove(&queued->node);
		list_remove(&queued->object_node);
		free(queued);
		tokens_withdraw(events_fd(context));
	}
	pthread_mutex_unlock(&context->events_mutex);
}

int context_get_event(struct context *context, struct ibv_async_event *event)
{
	struct queued_event *queued = NULL;

	while (!queued) {
		int ret = tokens_take(context->verbs.context.async_fd);
		/* Read first, so that no last event is missed. */
		bool has_ended = context->has_ended;

		if (ret)
			return refuse_system(ret, "read async_fd");
		pthread_mutex_lock(&context->events_mutex);
		if (!list_empty(&context->events)) {
			queued = container_of(context->events.next, struct queued_event, node);
			list_remove(&queued->node);
			list_remove(&queued->object_node);
			if (queued->object)
				queued->object->async_handed++;
		}
		pthread_mutex_unlock(&context->events_mutex);
		if (!queued && has_ended)
			return refuse(-EIO, "%s has gone", context_device(context)->name);
	}
	*event = queued->event;
	free(queued);
	return 0;
}

void context_forget(void)
{
	list_init(&contexts);
	memset(internal_contexts, 0, sizeof(internal_contexts));
}
