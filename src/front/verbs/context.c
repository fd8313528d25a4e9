#include "front/verbs/context.h"

#include "diag/lifetimes.h"
#include "front/verbs/channel.h"
#include "front/verbs/destroy.h"
#include "front/verbs/events.h"
#include "hca/sharing.h"
#include "util/owned.h"
#include "util/tokens.h"

static void enlist(struct context_handle *handle, uint32_t device)
{
	context_init(&handle->context, &process_hca, device);
	handle->context.object.handle = handle;
	list_init(&handle->channels);
	events_init(handle);
}

int context_open(struct ibv_device *ibv_device, uint32_t device, int imported_fd,
		 struct context_handle **result)
{
	int ret = process_start();

	if (ret)
		return ret;
	if (process_session->fabric->devices[device].is_removed)
		return refuse(-ENODEV, "a fault has removed %s", ibv_device->name);
	if (process_session->fabric->devices[device].has_guest)
		return refuse(-ENODEV, "a virtual machine has %s", ibv_device->name);

	int async_fd = tokens_create();

	if (async_fd < 0)
		return refuse_system(async_fd, "make an eventfd");

	int cmd_fd =
		imported_fd < 0 ? sharing_make_descriptor(process_session, device) : imported_fd;
	struct context_handle *handle = cmd_fd < 0 ? NULL : calloc(1, sizeof(*handle));

	if (!handle || owned_show(async_fd, handle) || owned_show(cmd_fd, handle)) {
		ret = cmd_fd < 0 ? cmd_fd : refuse_memory("a context");
		free(handle);
		if (imported_fd < 0)
			os_close(&cmd_fd);
		os_close(&async_fd);
		return ret;
	}
	handle->verbs.sz = sizeof(handle->verbs);
	handle->verbs.context = (struct ibv_context){
		.device = ibv_device,
		.cmd_fd = cmd_fd,
		.async_fd = async_fd,
		.num_comp_vectors = (int)session_limits(process_session)->completion_vectors,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	enlist(handle, device);
	*result = handle;
	return 0;
}

static void close_descriptors(struct context_handle *handle)
{
	owned_close(&handle->verbs.context.cmd_fd, handle);
	owned_close(&handle->verbs.context.async_fd, handle);
}

static void finish_closing(struct context_handle *handle)
{
	if (!object_is_inherited(&handle->context.object)) {
		verbs_destroy_shared_objects(&handle->context);
		context_fini(&handle->context);
		events_fini(handle);
		while (!list_empty(&handle->channels))
			list_remove(handle->channels.next);
	}
	close_descriptors(handle);
	verbs_free(&handle->context.object, false);
}

/* As the kernel does, which keeps what can be imported until the last process has closed it. */
static int close_context(struct context_handle *handle)
{
	struct context *context = &handle->context;

	if (!object_is_inherited(&context->object)) {
		if (debug_settings.checks)
			lifetimes_check_leaks(context, "when its device is closed");
		verbs_destroy_private_objects(context);
		handle->lingers = sharing_is_imported(
			context->session, owned_by(handle->verbs.context.cmd_fd, handle));
	}
	if (handle->lingers)
		close_descriptors(handle);
	else
		finish_closing(handle);
	return 0;
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	return as_status(CONTROL(ibv_close_device, to_context(context),
				 close_context(context_handle(to_context(context)))));
}

void contexts_sweep(void)
{
	hca_for_each_context(context, &process_hca)
		if (context_handle(context)->lingers && !sharing_has_sharers(context->session))
			finish_closing(context_handle(context));
}

/* In the child of a fork, the inherited descriptor carries the parent's events. */
static int enter(struct context *context)
{
	struct context_handle *handle = context_handle(context);
	int ret = process_start();

	if (ret || context->is_dead || !object_is_inherited(&context->object))
		return ret;

	int async_fd = owned_by(handle->verbs.context.async_fd, handle);
	int fresh = tokens_create();

	if (fresh < 0)
		return refuse_system(fresh, "make an eventfd");
	fcntl(fresh, F_SETFL, fcntl(async_fd, F_GETFL));
	sys_call(SYS_dup3, fresh, async_fd, O_CLOEXEC);
	os_close(&fresh);
	enlist(handle, context->device);
	return 0;
}

static void end(struct context *context)
{
	struct context_handle *handle = context_handle(context);

	events_end(handle);
	list_for_each(struct channel, channel, &handle->channels, object.node)
		if (!channel->has_ended)
			channel_end(channel);
}

static bool allocate(struct pd_buffer *buffer, size_t size)
{
	struct pd_handle *handle = buffer->allocator->object.handle;

	buffer->memory = handle->parent.alloc(&handle->ibv, handle->parent.pd_context, size,
					      CACHE_LINE, buffer->kind);
	return buffer->memory != IBV_ALLOCATOR_USE_DEFAULT;
}

static void release(const struct pd_buffer *buffer)
{
	struct pd_handle *handle = buffer->allocator->object.handle;

	handle->parent.free(&handle->ibv, handle->parent.pd_context, buffer->memory, buffer->kind);
}

const struct front_end verbs_front_end = {
	enter,	  events_raise, channel_post, end, events_unacknowledged, channel_silent_fd,
	allocate, release
};
