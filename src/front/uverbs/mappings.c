#include "front/uverbs/mappings.h"

#include "front/uar/uar.h"

#include <sys/mman.h>

/* The device's clock is os_now_ns(), so one reading of both clocks describes it for good. */
static long map_clock(void)
{
	long address = sys_call(SYS_mmap, NULL, os_page_size(), READ_WRITE,
				MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (address < 0)
		return refuse_system((int)address, "map a page");
	*(struct mlx5_ib_clock_info *)to_pointer((uint64_t)address) =
		(struct mlx5_ib_clock_info){ .nsec = os_wall_ns(),
					     .cycles = os_now_ns(),
					     .mult = 1,
					     .mask = UINT64_MAX,
					     .overflow_period = INT64_MAX };
	return address;
}

static long map_device_memory(struct ufile *file, uint64_t page, const long *arguments)
{
	list_for_each(struct uobject, object, &file->objects, node) {
		if (object->kind != U_DM || object->user_handle != page)
			continue;
		if ((uint64_t)arguments[1] > align_up(to_dm(object->ibv)->length, os_page_size()))
			break;
		scoped_hca_lock(&process_hca);
		return dm_map(to_dm(object->ibv), (size_t)arguments[1]);
	}
	return refuse(-EINVAL, "no device memory is there");
}

long mappings_map(struct ufile *file, const long *arguments)
{
	uint64_t page = (uint64_t)arguments[5] / os_page_size();
	uint8_t kind = (uint8_t)(page >> MAPPING_KIND_SHIFT);

	if (arguments[3] & MAP_FIXED)
		return refuse(-EINVAL, "the device's pages cannot be put at a given address");
	if (kind == MLX5_IB_MMAP_DEVICE_MEM)
		return map_device_memory(file, (page & UINT8_MAX) | page >> 16 << 8, arguments);
	if ((uint64_t)arguments[1] > os_page_size() ||
	    (kind != MAPPING_OF_UAR && kind != MLX5_IB_MMAP_CLOCK_INFO))
		return refuse(-EINVAL, "the device has no such pages");
	return kind == MAPPING_OF_UAR ? LOCKED(uar_open(&process_firmware)) ?: (long)uar_page
				      : map_clock();
}
