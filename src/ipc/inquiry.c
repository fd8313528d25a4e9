#include "ipc/inquiry.h"

#include "util/os.h"

#define LOOK_AGAIN_NS (100 * NS_PER_US)

static uint64_t start_of(enum inquiry_part part)
{
	return ARENA_FIGURES + ((uint64_t)part << 32);
}

void inquiry_ask(struct arena *arena, int doorbell, uint32_t watches)
{
	mark_raise(&arena->header->inquiry.watches_wanted, watches);
	arena->header->inquiry.asked++;
	os_signal(doorbell);
}

bool inquiry_await(const struct arena *arena, uint64_t deadline_ns)
{
	const struct inquiry *inquiry = &arena->header->inquiry;

	for (uint32_t asked = inquiry->asked; (int32_t)(asked - inquiry->answered) > 0;
	     os_sleep_ns(LOOK_AGAIN_NS))
		if (os_now_ns() > deadline_ns)
			return false;
	return true;
}

void inquiry_read(const struct arena *arena, enum inquiry_part part, uint32_t index, void *item,
		  size_t size)
{
	memset(item, 0, size);
	sys_call(SYS_pread64, arena->fd, item, size, start_of(part) + index * size);
}

void inquiry_write(const struct arena *arena, enum inquiry_part part, uint32_t index,
		   const void *item, size_t size)
{
	uint64_t start = start_of(part) + index * size;

	if (size && os_may_write_up_to(start + size))
		sys_call(SYS_pwrite64, arena->fd, item, size, start);
}
