#include "front/uverbs/events.h"

#include "front/uverbs/devx_events.h"
#include "front/verbs/channel.h"
#include "front/verbs/context.h"

static void raise_event(struct context *context, struct object *object, enum ibv_event_type type,
			uint32_t port)
{
	const struct fw_object *source = object ? eqe_source(&process_firmware, object) : NULL;
	struct eqe eqe;

	if (!object || object->handle)
		verbs_front_end.raise(context, object, type, port);
	if ((!object || source) && eqe_describe(&eqe, source, type, port))
		devx_events_post(context, source, &eqe);
}

static void notify(struct cq *cq)
{
	const struct fw_object *source =
		cq->object.handle ? NULL : eqe_source(&process_firmware, &cq->object);
	struct eqe eqe;

	if (cq->object.handle && cq_handle(cq)->ibv.channel)
		verbs_front_end.notify(cq);
	if (source) {
		eqe_describe_completion(&eqe, source);
		devx_events_post(cq->object.context, source, &eqe);
	}
}

static void note_unfinished(struct cq *cq)
{
	if (cq->object.handle && cq_handle(cq)->ibv.channel)
		channel_note_unfinished(cq);
}

/* libibverbs keeps the counts of what has been acknowledged, in the program's handles. */
struct ib_uverbs_destroy_cq_resp uverbs_acknowledged(const struct uobject *object)
{
	const void *handle = to_pointer(object->user_handle);

	switch (object->kind) {
	case U_CQ:
		return (struct ib_uverbs_destroy_cq_resp){
			((const struct ibv_cq *)handle)->comp_events_completed,
			((const struct ibv_cq *)handle)->async_events_completed
		};
	case U_SRQ:
		return (struct ib_uverbs_destroy_cq_resp){
			0, ((const struct ibv_srq *)handle)->events_completed
		};
	case U_QP:
		return (struct ib_uverbs_destroy_cq_resp){
			0, ((const struct ibv_qp *)handle)->events_completed
		};
	default:
		return (struct ib_uverbs_destroy_cq_resp){
			0, ((const struct ibv_wq *)handle)->events_completed
		};
	}
}

static int32_t count_unacknowledged(const struct object *core)
{
	const struct fw_object *source = eqe_source(&process_firmware, core);
	const struct uobject *object = source ? source->handle : NULL;

	if (!object || !(object->completion_events | object->async_events))
		return 0;

	struct ib_uverbs_destroy_cq_resp done = uverbs_acknowledged(object);

	return (int32_t)(object->completion_events - done.comp_events_reported +
			 object->async_events - done.async_events_reported);
}

const struct front_end *uverbs_front_end(void)
{
	static struct front_end front;

	front = verbs_front_end;
	front.raise = raise_event;
	front.notify = notify;
	front.note_unfinished = note_unfinished;
	front.unacknowledged = count_unacknowledged;
	return &front;
}

/* An event is counted before it is acknowledged, since its object can go as soon as it has been. */
/* NO-REASON: these are the answers of a read. */
static ssize_t read_completion_event(const struct uobject *channel,
				     struct ib_uverbs_comp_event_desc *event)
{
	struct ibv_cq *cq;
	void *context;

	if (ibv_get_cq_event(channel->ibv, &cq, &context))
		return -errno;

	struct uobject *object = context;

	event->cq_handle = object->user_handle;
	object->completion_events++;
	ibv_ack_cq_events(cq, 1);
	return sizeof(*event);
}

static struct uobject *subject_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		return event->element.cq->cq_context;
	case IBV_EVENT_QP_FATAL ... IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		return event->element.qp->qp_context;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		return event->element.srq->srq_context;
	case IBV_EVENT_WQ_FATAL:
		return event->element.wq->wq_context;
	default:
		return NULL;
	}
}

/* NO-REASON: these are the answers of a read. */
static ssize_t read_async_event(const struct uobject *queue,
				struct ib_uverbs_async_event_desc *description)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(queue->file->ibv, &event))
		return -errno;

	struct uobject *object = subject_of(&event);

	*description = (struct ib_uverbs_async_event_desc){
		object ? object->user_handle : (uint32_t)event.element.port_num, event.event_type
	};
	if (object)
		object->async_events++;
	ibv_ack_async_event(&event);
	return sizeof(*description);
}

/* NO-REASON: these are the answers of a read. */
ssize_t uverbs_read(struct uobject *object, void *buffer, size_t size)
{
	if (object->kind == U_CHANNEL && size >= sizeof(struct ib_uverbs_comp_event_desc))
		return read_completion_event(object, buffer);
	if (object->kind == U_ASYNC_EVENTS && size >= sizeof(struct ib_uverbs_async_event_desc))
		return read_async_event(object, buffer);
	return object->kind == U_DEVX_EVENTS ? devx_events_read(object, buffer, size) : -EINVAL;
}
