#include "hca/context.h"

#include "hca/key.h"

static void describe(struct context *context, struct hca *hca, uint32_t device)
{
	context->object.hca = hca;
	context->session = &hca->session;
	context->device = device;
	memcpy(context->device_name, context_device(context)->name, sizeof(context->device_name));
	object_describe(&context->object, context, OBJECT_CONTEXT);
	for (unsigned kind = 0; kind < RESOURCE_KINDS; kind++)
		list_init(&context->objects[kind]);
}

void context_init(struct context *context, struct hca *hca, uint32_t device)
{
	describe(context, hca, device);
	for (uint32_t i = 0; i < MAX_PORTS; i++)
		for (enum port_change change = 0; change < PORT_CHANGES; change++)
			context->changes[i][change] =
				context_device(context)->ports[i].changes[change];
	list_append(&hca->contexts, &context->object.node);
	context->key =
		key_list(hca, context,
			 &(struct key_record){ .kind = KEY_CONTEXT, .device = (uint16_t)device });
}

void context_fini(struct context *context)
{
	list_remove(&context->object.node);
	if (context->key)
		key_unlist(context->object.hca, context->key);
}

struct context *context_internal(struct hca *hca, uint32_t device)
{
	struct context **context = &hca->internal[device % MAX_DEVICES].context;

	if (!*context && (*context = calloc(1, sizeof(**context)))) {
		describe(*context, hca, device);
		(*context)->object.is_hidden = true;
	}
	return *context;
}

int context_enter(struct context *context)
{
	if (context->session->lost)
		return refuse(-EIO, "the fabric's manager has gone");

	int ret = context->object.is_hidden ? 0 : context->object.hca->front->enter(context);

	if (!ret && context->is_dead)
		return refuse(-EIO, "%s has had a fatal error, and must be closed and opened again",
			      context_device(context)->name);
	return ret;
}

struct port *context_port(const struct context *context, uint32_t number)
{
	struct device *device = context_device(context);

	if (number < 1 || number > device->port_count)
		return refuse(NULL, "port %u is not among the device's ports, 1 to %u", number,
			      device->port_count);
	return &device->ports[number - 1];
}

COLD void context_raise_port(struct context *context, enum ibv_event_type type, uint32_t port)
{
	const char *device = context_device(context)->name;

	if (type == IBV_EVENT_PORT_ERR)
		tell(context->session, "%s:%u gets %s", device, port, event_name(type));
	else if (type == IBV_EVENT_DEVICE_FATAL)
		tell(context->session, "%s gets %s", device, event_name(type));
	context->object.hca->front->raise(context, NULL, type, port);
}

COLD void object_raise(struct object *object, enum ibv_event_type type)
{
	if (!object->is_hidden)
		object->hca->front->raise(object->context, object, type, 0);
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
			context_raise_port(context,
					   change == CHANGE_STATE && *seen % 2 ? IBV_EVENT_PORT_ERR
									       : types[change],
					   number);
		}
	}
}

void context_report_port_changes(struct hca *hca)
{
	hca_for_each_context(context, hca)
		for (uint32_t number = 1; number <= context_device(context)->port_count; number++)
			report_port(context, number);
}

void object_describe(struct object *object, struct context *context, unsigned kind)
{
	struct hca *hca = context->object.hca;

	*object = (struct object){ hca,
				   hca->session.epoch,
				   kind,
				   context,
				   .made_at = debug_settings.checks ? hca->debug->stack() : NULL,
				   .is_hidden = context->object.is_hidden };
	list_init(&object->queued_events);
}

static _Atomic uint32_t *usage_of(const struct context *context, unsigned kind)
{
	return &context->session->member->usage[context->device % MAX_DEVICES][kind];
}

/* Each member counts its own, so that one that is killed leaves no count behind. */
static int charge(struct context *context, enum resource kind, uint32_t share)
{
	uint32_t limit = session_limits(context->session)->objects[kind];

	*usage_of(context, kind) += share;
	if (!share || fabric_usage(context->session->fabric, context->device, kind) <= limit)
		return 0;
	*usage_of(context, kind) -= share;
	return refuse(-ENOMEM, "the device has its max_%s of %u already", resource_name(kind),
		      limit);
}

int object_init_sized(struct object *object, struct context *context, enum resource kind,
		      uint32_t share)
{
	share = context->object.is_hidden ? 0 : share;

	int ret = context_enter(context) ?: charge(context, kind, share);

	if (ret)
		return ret;
	object_describe(object, context, kind);
	object->share = share;
	list_append(&context->objects[kind], &object->node);
	return 0;
}

int object_charge(struct object *object)
{
	int ret = charge(object->context, object->kind, 1);

	object->share += !ret;
	return ret;
}

void object_fini(struct object *object)
{
	assert(!object->users && !object_is_inherited(object));
	list_remove(&object->node);
	*usage_of(object->context, object->kind) -= object->share;
}

int object_check(const struct object *object)
{
	if (object_is_inherited(object))
		return refuse(-EIO, "the %s belongs to the parent of this forked process",
			      resource_name(object->kind));
	return context_enter(object->context);
}

int object_check_unused(const struct object *object)
{
	if (object->users)
		return refuse(-EBUSY, "the %s is still used by %u other object%s",
			      resource_name(object->kind), object->users,
			      object->users == 1 ? "" : "s");
	return 0;
}
