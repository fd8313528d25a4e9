#include "hca/pd.h"

#include "hca/sharing.h"

int pd_init(struct pd *pd, struct context *context)
{
	int ret = object_init(&pd->object, context, RESOURCE_PD);

	if (ret || pd->object.is_hidden)
		return ret;
	pd->handle = key_list(
		context->object.hca, pd,
		&(struct key_record){ .kind = KEY_DOMAIN, .device = (uint16_t)context->device });
	if (!pd->handle) {
		object_fini(&pd->object);
		return refuse(-ENOMEM, "the process has no key left");
	}
	pd->object.shown_users = &key_locate(&context->session->arena, pd->handle)->users;
	return 0;
}

static void count_as_user(const struct pd *pd, int change)
{
	object_count_users(&pd->base->object, change);
	if (pd->td)
		object_count_users(pd->td, change);
}

int pd_init_parent(struct pd *pd, struct context *context, struct pd *base, struct object *td)
{
	if (!base || base->object.context != context || (td && td->context != context))
		return refuse(
			-EINVAL,
			"a parent domain needs a PD, and any thread domain, of its own context");

	int ret = object_init(&pd->object, context, RESOURCE_PD);

	if (ret)
		return ret;
	pd->handle = base->handle;
	pd->base = base;
	pd->td = td;
	count_as_user(pd, 1);
	return 0;
}

int pd_init_imported(struct pd *pd, struct context *context, uint32_t handle)
{
	struct key_record found;
	int ret = sharing_find(context, handle, KEY_DOMAIN, &found);

	pd->handle = handle;
	pd->is_imported = true;
	return ret ?: object_init(&pd->object, context, RESOURCE_PD);
}

void pd_fini(struct pd *pd)
{
	if (pd->base)
		count_as_user(pd, -1);
	else if (!pd->is_imported)
		key_unlist(pd->object.hca, pd->handle);
	object_fini(&pd->object);
}

void pd_init_lock(const struct pd *pd, struct lock *lock)
{
	lock_init(lock);
	lock->is_eager = pd && pd->td;
}

struct pd_buffer pd_buffer_alloc(struct pd *pd, enum pd_buffer_kind kind, size_t size)
{
	struct pd_buffer buffer = { NULL, pd, kind };

	if (pd && pd->has_allocator && pd->object.hca->front->allocate(&buffer, size))
		return buffer;
	return (struct pd_buffer){ malloc(size) };
}

void pd_buffer_free(struct pd_buffer buffer)
{
	if (!buffer.allocator)
		free(buffer.memory);
	else if (buffer.memory)
		buffer.allocator->object.hca->front->release(&buffer);
}
