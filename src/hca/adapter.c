#include "hca/adapter.h"

#include "hca/context.h"
#include "hca/hooks.h"
#include "hca/progress_thread.h"
#include "ipc/debug_settings.h"
#include "ipc/explain.h"
#include "mem/pages.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int saved_cancellation;

void adapter_lock(void)
{
	pthread_mutex_lock(&mutex);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancellation);
}

bool adapter_trylock(void)
{
	if (pthread_mutex_trylock(&mutex))
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_cancellation);
	return true;
}

void adapter_unlock(void)
{
	int cancellation = saved_cancellation;

	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(cancellation, NULL);
}

int adapter_start(void)
{
	if (session.lost)
		return refuse(-EIO, "the fabric's manager has gone");

	int ret = session_join();

	if (ret)
		return refuse_system(ret, "join the fabric");
	return (ret = progress_start()) ? refuse_system(ret, "start a thread") : pages_start();
}

void object_describe(struct object *object, struct context *context, unsigned kind)
{
	*object = (struct object){ .epoch = session.epoch,
				   .kind = kind,
				   .context = context,
				   .made_at = debug_settings.checks ? hooks.stack() : NULL };
	list_init(&object->async_queued);
}

void object_free(void *whole, struct object *object)
{
	if (debug_settings.checks)
		hooks.bury(whole, object);
	else
		free(whole);
}

int object_init_sized(struct object *object, struct context *context, enum resource kind,
		      uint32_t share)
{
	int ret = context_enter(context);

	if (ret)
		return ret;

	/* Each member counts its own, so that one that is killed leaves no count behind. */
	_Atomic uint32_t *usage = &session.member->usage[context->device % MAX_DEVICES][kind];
	uint32_t limit = adapter_limits()->objects[kind];

	share = context->is_internal ? 0 : share;
	*usage += share;
	if (share && fabric_usage(session.fabric, context->device, kind) > limit) {
		*usage -= share;
		return refuse(-ENOMEM, "the device has its max_%s of %u already",
			      resource_name(kind), limit);
	}
	object_describe(object, context, kind);
	object->share = share;
	list_append(&context->objects[kind], &object->node);
	return 0;
}

void *object_create(struct context *context, enum resource kind, size_t size, size_t offset)
{
	char *whole = calloc(1, size);
	int ret = whole ? object_init((struct object *)(whole + offset), context, kind)
			: refuse_memory("the handle");

	if (!ret)
		return whole;
	free(whole);
	errno = -ret;
	return NULL;
}

void object_fini(struct object *object)
{
	if (object_is_inherited(object))
		return;
	list_remove(&object->node);
	session.member->usage[object->context->device % MAX_DEVICES][object->kind] -= object->share;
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
	if (object->users && !object_is_inherited(object))
		return refuse(-EBUSY, "the %s is still used by %u other object%s",
			      resource_name(object->kind), object->users,
			      object->users == 1 ? "" : "s");
	return 0;
}
