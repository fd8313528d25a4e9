#include "hca/pd.h"

#include "hca/sharing.h"

#include <errno.h>
#include <stdlib.h>

#define KNOWN_PARENT_ATTRS \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)

static int make_handle(struct context *context, uint32_t handle, struct pd **result)
{
	struct pd *pd =
		object_create(context, RESOURCE_PD, sizeof(*pd), offsetof(struct pd, object));

	if (!pd)
		return refuse_as(-errno);
	pd->ibv = (struct ibv_pd){ &context->verbs.context, handle };
	*result = pd;
	return 0;
}

static void count_as_user(const struct pd *pd, int change)
{
	if (pd->parent.pd)
		object_count_users(&to_pd(pd->parent.pd)->object, change);
	if (pd->parent.td)
		object_count_users(&container_of(pd->parent.td, struct td, ibv)->object, change);
}

static void free_handle(struct pd *pd)
{
	count_as_user(pd, -1);
	object_fini(&pd->object);
	object_free(pd, &pd->object);
}

int pd_create(struct context *context, struct pd **result)
{
	int ret = make_handle(context, 0, result);

	if (ret || context->is_internal)
		return ret;
	(*result)->ibv.handle =
		key_list(*result, &(struct key_record){ .kind = KEY_DOMAIN,
							.device = (uint16_t)context->device });
	if ((*result)->ibv.handle) {
		(*result)->object.shown_users =
			&key_locate(&session.arena, (*result)->ibv.handle)->users;
		return 0;
	}
	free_handle(*result);
	return refuse(-ENOMEM, "the process has no key left");
}

int pd_create_parent(struct context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct pd **result)
{
	bool allocates = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;
	struct ibv_context *own = &context->verbs.context;

	if (!attr->pd || attr->pd->context != own || (attr->td && attr->td->context != own))
		return refuse(
			-EINVAL,
			"a parent domain needs a PD, and any thread domain, of its own context");
	if (attr->comp_mask & ~(uint32_t)KNOWN_PARENT_ATTRS ||
	    (allocates && (!attr->alloc || !attr->free)))
		return refuse(
			-EINVAL,
			"a parent domain's comp_mask, %#x, is unknown, or an allocator is missing",
			attr->comp_mask);

	int ret = make_handle(context, attr->pd->handle, result);

	if (ret)
		return ret;
	(*result)->parent = (struct ibv_parent_domain_init_attr){
		attr->pd,
		attr->td,
		attr->comp_mask,
		allocates ? attr->alloc : NULL,
		allocates ? attr->free : NULL,
		attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT ? attr->pd_context : NULL
	};
	count_as_user(*result, 1);
	return 0;
}

int pd_import(struct context *context, uint32_t handle, struct pd **result)
{
	struct key_record found;
	int ret = sharing_find(context, handle, KEY_DOMAIN, &found);

	if (!ret && !(ret = make_handle(context, handle, result)))
		(*result)->is_imported = true;
	return ret;
}

int pd_destroy(struct pd *pd)
{
	int ret = object_check_unused(&pd->object);

	/* Objects of a child may still use an inherited domain. */
	if (ret || object_is_inherited(&pd->object))
		return ret;
	if (pd->is_imported)
		sharing_revoke(pd->ibv.handle);
	else if (!pd->parent.pd)
		key_unlist(pd->ibv.handle);
	free_handle(pd);
	return 0;
}

void pd_unimport(struct pd *pd)
{
	if (object_is_inherited(&pd->object) || pd->object.users)
		return;
	if (pd->is_imported)
		free_handle(pd);
	else if (!key_find(&session.arena, pd->ibv.handle))
		pd_destroy(pd);
}

int td_create(struct context *context, struct td **result)
{
	*result =
		object_create(context, RESOURCE_TD, sizeof(**result), offsetof(struct td, object));
	if (!*result)
		return refuse_as(-errno);
	(*result)->ibv.context = &context->verbs.context;
	return 0;
}

int td_destroy(struct td *td)
{
	int ret = object_check_unused(&td->object);

	if (ret || object_is_inherited(&td->object))
		return ret;
	object_fini(&td->object);
	object_free(td, &td->object);
	return 0;
}

void pd_init_lock(const struct pd *pd, struct lock *lock)
{
	lock_init(lock);
	lock->is_eager = pd && pd->parent.td;
}

struct pd_buffer pd_buffer_alloc(struct pd *pd, enum pd_buffer_kind kind, size_t size)
{
	void *memory = pd && pd->parent.alloc ? pd->parent.alloc(&pd->ibv, pd->parent.pd_context,
								 size, CACHE_LINE, kind)
					      : IBV_ALLOCATOR_USE_DEFAULT;

	return memory == IBV_ALLOCATOR_USE_DEFAULT ? (struct pd_buffer){ malloc(size) }
						   : (struct pd_buffer){ memory, pd, kind };
}

void pd_buffer_free(struct pd_buffer buffer)
{
	struct pd *pd = buffer.allocator;

	if (!pd)
		free(buffer.memory);
	else if (buffer.memory)
		pd->parent.free(&pd->ibv, pd->parent.pd_context, buffer.memory, buffer.kind);
}
