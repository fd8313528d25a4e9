#include "front/verbs/events.h"

#include "front/verbs/verbs.h"
#include "util/owned.h"
#include "util/tokens.h"

struct queued_event {
	struct list node, object_node;
	struct object *object;
	struct ibv_async_event event;
};

static int events_fd(const struct context_handle *handle)
{
	return owned_by(handle->verbs.context.async_fd, handle);
}

void events_init(struct context_handle *handle)
{
	pthread_mutex_init(&handle->events_mutex, NULL);
	list_init(&handle->events);
	handle->has_ended = false;
}

void events_fini(struct context_handle *handle)
{
	list_for_each(struct queued_event, queued, &handle->events, node)
		free(queued);
}

COLD void events_raise(struct context *context, struct object *object, enum ibv_event_type type,
		       uint32_t port)
{
	struct context_handle *handle = context_handle(context);
	struct queued_event *queued = malloc(sizeof(*queued));

	if (!queued)
		return;
	*queued = (struct queued_event){ .object = object,
					 .event = { { .port_num = (int)port }, type } };
	if (object)
		queued->event.element.cq = object->handle; /* or whichever kind it is */
	scoped_mutex(&handle->events_mutex);
	list_append(&handle->events, &queued->node);
	list_append(&(object ? object : &context->object)->queued_events, &queued->object_node);
	tokens_add(events_fd(handle));
}

void events_end(struct context_handle *handle)
{
	if (!atomic_exchange(&handle->has_ended, true))
		tokens_flood(events_fd(handle));
}

void events_purge(struct object *object)
{
	struct context_handle *handle = context_handle(object->context);

	scoped_mutex(&handle->events_mutex);
	list_for_each(struct queued_event, queued, &object->queued_events, object_node) {
		list_remove(&queued->node);
		list_remove(&queued->object_node);
		free(queued);
		tokens_withdraw(events_fd(handle));
	}
}

static int get_event(struct context_handle *handle, struct ibv_async_event *event)
{
	struct queued_event *queued = NULL;

	while (!queued) {
		waiter_sleep(WAITS_FOR_ASYNC_EVENT, -1);

		int ret = tokens_take(handle->verbs.context.async_fd);

		waiter_wake();

		/* Read first, so that no last event is missed. */
		bool has_ended = handle->has_ended;

		if (ret)
			return refuse_system(ret, "read async_fd");
		pthread_mutex_lock(&handle->events_mutex);
		if (!list_empty(&handle->events)) {
			queued = container_of(handle->events.next, struct queued_event, node);
			list_remove(&queued->node);
			list_remove(&queued->object_node);
			if (queued->object)
				queued->object->handed_events++;
		}
		pthread_mutex_unlock(&handle->events_mutex);
		if (!queued && has_ended)
			return refuse(-EIO, "%s has gone", context_device(&handle->context)->name);
	}
	*event = queued->event;
	free(queued);
	return 0;
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv_context, struct ibv_async_event *event)
{
	struct context *context = to_context(ibv_context);
	int ret = object_is_inherited(&context->object) ? LOCKED(context_enter(context)) : 0;

	return as_status(CALL(ibv_get_async_event, context,
			      ret ?: get_event(context_handle(context), event)));
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_wq *wq = event->element.wq;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		tokens_acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		tokens_acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		tokens_acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	case IBV_EVENT_WQ_FATAL:
		tokens_acknowledge(&wq->mutex, &wq->cond, &wq->events_completed, 1);
		break;
	default:
		break;
	}
}

/* Where libibverbs' structure counts the acknowledgements of asynchronous events. */
struct acknowledgements {
	pthread_mutex_t *mutex;
	pthread_cond_t *cond;
	const uint32_t *count; /* NULL for an object that has no events */
};

#define ACKNOWLEDGEMENTS(type, field)                                        \
	((struct acknowledgements){ &((struct type *)object->handle)->mutex, \
				    &((struct type *)object->handle)->cond,  \
				    &((struct type *)object->handle)->field })

static struct acknowledgements acknowledgements_of(const struct object *object)
{
	if (object->kind == RESOURCE_CQ)
		return ACKNOWLEDGEMENTS(ibv_cq, async_events_completed);
	if (object->kind == RESOURCE_SRQ)
		return ACKNOWLEDGEMENTS(ibv_srq, events_completed);
	if (object->kind != RESOURCE_QP)
		return (struct acknowledgements){ 0 };
	return container_of(object, struct qp, object)->is_wq
		       ? ACKNOWLEDGEMENTS(ibv_wq, events_completed)
		       : ACKNOWLEDGEMENTS(ibv_qp, events_completed);
}

int32_t events_unacknowledged(const struct object *object)
{
	const uint32_t *acknowledged = acknowledgements_of(object).count;
	const struct cq_handle *cq = container_of(object, struct cq_handle, cq.object);
	uint32_t count = acknowledged ? object->handed_events -
						__atomic_load_n(acknowledged, __ATOMIC_ACQUIRE)
				      : 0;

	if (object->kind == RESOURCE_CQ)
		count += cq->handed -
			 __atomic_load_n(&cq->ibv.comp_events_completed, __ATOMIC_ACQUIRE);
	return (int32_t)count;
}

void events_await_acknowledgement(const struct object *object)
{
	struct acknowledgements async = acknowledgements_of(object);
	const struct cq_handle *cq = object->handle;

	if (object->kind == RESOURCE_CQ)
		tokens_await_acknowledgement(async.mutex, async.cond,
					     &cq->ibv.comp_events_completed, cq->handed);
	if (async.count)
		tokens_await_acknowledgement(async.mutex, async.cond, async.count,
					     object->handed_events);
}
