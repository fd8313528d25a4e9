#include "hca/dm.h"

#include "hca/indirect.h"
#include "hca/sharing.h"
#include "util/mapping.h"
#include "util/owned.h"
#include <stdio.h>

/* As on mlx5, which allocates in lines and copies in words. */
#define UNIT_BYTES 64
#define WORD_BYTES 4

/* Sparse, and no part of it is used twice. */
#define FILE_BYTES (1ULL << 56)

static uint64_t mapped_bytes(const struct dm *dm)
{
	return align_up(dm->length, os_page_size());
}

void dm_fini(struct dm *dm)
{
	struct hca *hca = dm->object.hca;

	if (dm->memory && dm->handle) {
		sharing_revoke(&hca->session, dm->handle);
		key_unlist(hca, dm->handle);
	}
	if (dm->memory) {
		munmap(dm->memory, mapped_bytes(dm));
		os_punch(hca->device_memory.fd, dm->offset, mapped_bytes(dm));
	}
	object_fini(&dm->object);
}

static int allocate(struct dm *dm)
{
	struct hca *hca = dm->object.hca;
	int *fd = &hca->device_memory.fd;

	if (*fd <= 0 &&
	    (*fd = owned_hide(os_create_shared("softhca-device-memory", FILE_BYTES))) < 0)
		return refuse_system(*fd, "make a memfd");
	dm->offset = hca->device_memory.used;
	dm->memory = mapping_create_shared(*fd, dm->offset, mapped_bytes(dm));
	if (!dm->memory)
		return refuse_memory("the device memory");
	hca->device_memory.used += mapped_bytes(dm);
	dm->handle =
		key_list(hca, dm,
			 &(struct key_record){ .kind = KEY_DEVICE_MEMORY,
					       .pd = (uint32_t)*fd,
					       .address = (uintptr_t)dm->memory,
					       .length = dm->length,
					       .device = (uint16_t)dm->object.context->device });
	if (!dm->handle)
		return refuse(-ENOMEM, "the process has no key left");
	key_locate(&hca->session.arena, dm->handle)->file_offset = dm->offset;
	return 0;
}

int dm_init(struct dm *dm, struct context *context, const struct ibv_alloc_dm_attr *attr)
{
	int ret = context_enter(context);

	if (ret)
		return ret;
	if (attr->comp_mask || !attr->length ||
	    attr->length > session_limits(context->session)->objects[RESOURCE_DM] ||
	    attr->log_align_req > log2_ceil(os_page_size()))
		return refuse(-EINVAL,
			      "needs a comp_mask of 0, an alignment of at most a "
			      "page, and 1 to %u bytes, not %zu",
			      session_limits(context->session)->objects[RESOURCE_DM], attr->length);
	dm->length = attr->length;
	ret = object_init_sized(&dm->object, context, RESOURCE_DM,
				(uint32_t)align_up(dm->length, UNIT_BYTES));
	if (!ret && (ret = allocate(dm)))
		dm_fini(dm);
	return ret;
}

int dm_init_imported(struct dm *dm, struct context *context, uint32_t handle)
{
	struct key_record found;
	int ret = sharing_find(context, handle, KEY_DEVICE_MEMORY, &found);

	if (ret)
		return ret;
	dm->length = found.length;
	dm->handle = handle;
	return object_init_sized(&dm->object, context, RESOURCE_DM, 0);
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

int dm_register(struct mr *mr, struct pd *pd, struct dm *dm, uint64_t offset, size_t length,
		uint32_t access)
{
	if (check_range(dm, offset, length))
		return refuse_as(-EINVAL);
	if (!(access & IBV_ACCESS_ZERO_BASED) || access & IBV_ACCESS_ON_DEMAND ||
	    pd->object.context != dm->object.context)
		return refuse(-EINVAL, "the region must be zero-based, not on "
				       "demand, and of the same context");

	int ret = dm->memory
			  ? mr_init(mr, pd, (uintptr_t)dm->memory + offset, length, 0, access)
			  : mr_init_over(mr, pd,
					 (struct ibv_sge){ offset, (uint32_t)length, dm->handle },
					 access);

	if (ret)
		return ret;
	mr->memory = &dm->object;
	object_count_users(&dm->object, 1);
	return 0;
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
		return indirect_pass_own(&dm->object.hca->session,
					 (struct span){ offset, (uint32_t)length, dm->handle },
					 buffer, write, NULL);
	memcpy(write ? dm->memory + offset : buffer, write ? buffer : dm->memory + offset, length);
	return 0;
}

/* Another process's file is opened through /proc, which its record has the numbers for. */
static int open_file_of(const struct dm *dm, uint64_t *offset)
{
	struct session *session = &dm->object.hca->session;
	struct peer *owner = sharing_find_owner(session, dm->handle);
	const struct key_record *record = owner ? key_find(owner->arena, dm->handle) : NULL;
	char path[64] = "";

	if (record) {
		snprintf(path, sizeof(path), "/proc/%d/fd/%u", owner->member->process.pid,
			 record->pd);
		*offset = record->file_offset;
	}
	if (owner)
		peer_put(owner);
	return os_open(AT_FDCWD, path, O_RDWR);
}

long dm_map(const struct dm *dm, size_t length)
{
	uint64_t offset = dm->offset;
	SCOPED(os_close) int opened = dm->memory ? -1 : open_file_of(dm, &offset);

	if (!dm->memory && opened < 0)
		return refuse_system(opened, "open its owner's file");
	return (long)mapping_create_shared(dm->memory ? dm->object.hca->device_memory.fd : opened,
					   offset, length)
		       ?: refuse_memory("a mapping");
}
