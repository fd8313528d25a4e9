#include "hca/dm.h"

#include "hca/indirect.h"
#include "hca/sharing.h"
#include "util/owned.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As on mlx5, which allocates in lines and copies in words. */
#define UNIT_BYTES 64
#define WORD_BYTES 4

/* Sparse, and no part of it is used twice. */
#define FILE_BYTES (1ULL << 56)

static int file = -1;
static uint64_t file_used;

static uint64_t mapped_bytes(const struct dm *dm)
{
	return align_up(dm->length, os_page_size());
}

static void free_handle(struct dm *dm)
{
	if (dm->memory) {
		munmap(dm->memory, mapped_bytes(dm));
		os_punch(file, dm->offset, mapped_bytes(dm));
	}
	object_fini(&dm->object);
	object_free(dm, &dm->object);
}

static int make_handle(struct context *context, uint64_t length, uint64_t share, struct dm **result)
{
	struct dm *dm = calloc(1, sizeof(*dm));
	int ret = dm ? object_init_sized(&dm->object, context, RESOURCE_DM, (uint32_t)share)
		     : refuse_memory("the handle");

	if (ret) {
		free(dm);
		return ret;
	}
	dm->ibv = (struct ibv_dm){ .context = &context->verbs.context,
				   .comp_mask = IBV_DM_MASK_HANDLE };
	dm->length = length;
	*result = dm;
	return 0;
}

static int allocate(struct dm *dm)
{
	if (file < 0 &&
	    (file = owned_hide(os_create_shared("softhca-device-memory", FILE_BYTES))) < 0)
		return refuse_system(file, "make a memfd");
	dm->offset = file_used;
	dm->memory = os_map_shared(file, dm->offset, mapped_bytes(dm));
	if (!dm->memory)
		return refuse_memory("the device memory");
	file_used += mapped_bytes(dm);
	dm->ibv.handle = key_list(
		dm, &(struct key_record){ .kind = KEY_DEVICE_MEMORY,
					  .address = (uintptr_t)dm->memory,
					  .length = dm->length,
					  .device = (uint16_t)dm->object.context->device });
	return dm->ibv.handle ? 0 : refuse(-ENOMEM, "the process has no key left");
}

int dm_create(struct context *context, const struct ibv_alloc_dm_attr *attr, struct dm **result)
{
	int ret = context_enter(context);

	if (ret)
		return ret;
	if (attr->comp_mask || !attr->length ||
	    attr->length > adapter_limits()->objects[RESOURCE_DM] ||
	    attr->log_align_req > log2_ceil(os_page_size()))
		return refuse(-EINVAL,
			      "needs a comp_mask of 0, an alignment of at most a "
			      "page, and 1 to %u bytes, not %zu",
			      adapter_limits()->objects[RESOURCE_DM], attr->length);
	if (!(ret = make_handle(context, attr->length, align_up(attr->length, UNIT_BYTES),
				result)) &&
	    (ret = allocate(*result)))
		free_handle(*result);
	return ret;
}

int dm_import(struct context *context, uint32_t handle, struct dm **result)
{
	struct key_record found;
	int ret = sharing_find(context, handle, KEY_DEVICE_MEMORY, &found);

	if (!ret && !(ret = make_handle(context, found.length, 0, result)))
		(*result)->ibv.handle = handle;
	return ret;
}

static int check_range(const struct dm *dm, uint64_t offset, size_t length)
{
	if (offset > dm->length || length > dm->length - offset)
		return refuse(-EFAULT,
			      "%zu bytes at offset %" PRIu64
			      " are not within device memory of %" PRIu64,
			      length, offset, dm->length);
	return object_check_own(&dm->object);
}

int dm_register(struct pd *pd, struct dm *dm, uint64_t offset, size_t length, uint32_t access,
		struct mr **result)
{
	if (check_range(dm, offset, length))
		return refuse_as(-EINVAL);
	if (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND ||
	    pd->object.context != dm->object.context)
		return refuse(-EINVAL, "the region must be zero-based, not on "
				       "demand, and of the same context");

	int ret = dm->memory ? mr_create(pd, dm->memory + offset, length, 0, access, result)
			     : mr_create_over(
				       pd,
				       (struct ibv_sge){ offset, (uint32_t)length, dm->ibv.handle },
				       access, result);

	if (ret)
		return ret;
	(*result)->ibv.addr = NULL;
	(*result)->memory = &dm->object;
	object_count_users(&dm->object, 1);
	return 0;
}

int dm_destroy(struct dm *dm)
{
	int ret = object_check_unused(&dm->object);

	if (ret || object_is_inherited(&dm->object))
		return ret;
	sharing_revoke(dm->ibv.handle);
	if (dm->memory)
		key_unlist(dm->ibv.handle);
	free_handle(dm);
	return 0;
}

void dm_unimport(struct dm *dm)
{
	if (object_is_inherited(&dm->object) || dm->object.users)
		return;
	if (!dm->memory)
		free_handle(dm);
	else if (!key_find(&session.arena, dm->ibv.handle))
		dm_destroy(dm);
}

int dm_copy(struct dm *dm, uint64_t offset, void *buffer, size_t length, bool write)
{
	int ret = check_range(dm, offset, length);

	if (ret)
		return ret;
	if ((offset | length) % WORD_BYTES)
		return refuse(
			-EINVAL,
			"device memory is copied in words of 4 bytes, not %zu at offset %" PRIu64,
			length, offset);
	if (!dm->memory)
		return indirect_pass_own((struct span){ offset, (uint32_t)length, dm->ibv.handle },
					 buffer, write, NULL);
	memcpy(write ? dm->memory + offset : buffer, write ? buffer : dm->memory + offset, length);
	return 0;
}

void dm_forget(void)
{
	os_close(&file);
	file_used = 0;
}
