#include "front/uverbs/objects.h"

#include "util/descriptors.h"

#include <search.h>

struct firmware process_firmware = { &process_hca };
struct table uobjects;

static struct descriptors by_fd;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int saved_cancellation;

void uverbs_lock(void)
{
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	pthread_mutex_lock(&mutex);
	saved_cancellation = cancellation;
}

void uverbs_unlock(void)
{
	int cancellation = saved_cancellation;

	pthread_mutex_unlock(&mutex);
	pthread_setcancelstate(cancellation, NULL);
}

struct uobject *uobject_create(struct ufile *file, enum uobject_kind kind)
{
	struct uobject *object = calloc(1, sizeof(*object));
	int place = object ? table_add(&uobjects, object, TABLE_CAPACITY) : -1;

	if (place < 0) {
		free(object);
		return refuse(NULL, "there is no memory for a handle");
	}
	*object = (struct uobject){ file, kind, (uint32_t)place, (uint32_t)place, .fd = -1 };
	list_append(&file->objects, &object->node);
	list_init(&object->subscriptions);
	return object;
}

static int compare_handles(const void *first, const void *second)
{
	uint32_t a = ((const struct uobject *)first)->handle,
		 b = ((const struct uobject *)second)->handle;

	return (a > b) - (a < b);
}

int uobject_set_key(struct uobject *object, uint32_t key)
{
	object->handle = key;

	/* One that an importer has destroyed may still have the key. */
	struct uobject **place = tsearch(object, &object->file->by_key, compare_handles);

	if (place && *place != object)
		(*place)->handle = (*place)->place;
	if (place)
		*place = object;
	return place ? 0 : refuse_memory("a handle");
}

int uobject_set_fd(struct uobject *object, int fd)
{
	if (descriptors_set(&by_fd, fd, (uintptr_t)object))
		return refuse_memory("a descriptor");
	object->fd = fd;
	return 0;
}

void uobject_drop_fd(struct uobject *object)
{
	if (uobject_of_fd(object->fd) == object)
		descriptors_set(&by_fd, object->fd, 0);
	object->fd = -1;
}

void uobject_free(struct uobject *object)
{
	if (object->handle != object->place)
		tdelete(object, &object->file->by_key, compare_handles);
	uobject_drop_fd(object);
	list_remove(&object->node);
	table_remove(&uobjects, object->place);
	free(object->data);
	free(object);
}

struct uobject *uobject_find(struct ufile *file, enum uobject_kind kind, uint64_t handle)
{
	struct uobject *const *keyed =
		kind <= U_DM ? tfind(&(struct uobject){ .handle = (uint32_t)handle }, &file->by_key,
				     compare_handles)
			     : NULL;
	struct uobject *object = keyed ? *keyed
				 : kind > U_DM && handle <= UINT32_MAX
					 ? uobject_at((uint32_t)handle)
					 : NULL;

	if (object && object->file == file && (object->kind == kind || kind == U_KINDS))
		return object;
	return refuse(NULL, "handle %#" PRIx64 " is of no such object of this context", handle);
}

struct uobject *uobject_of_fd(int fd)
{
	return fd < 0 ? NULL : to_pointer(descriptors_get(&by_fd, fd));
}
