#include "front/interpose/deep_bind.h"

#include "front/export.h"
#include "front/interpose/kernel_device.h"
#include "front/interpose/symbols.h"

#include <dlfcn.h>

/* Set from the start of such a dlopen: how many objects had been loaded by then. */
static THREAD_LOCAL uint64_t loaded_before;

EARLY void *dlopen_choose(UNUSED const char *path, int flags)
{
	loaded_before = flags & RTLD_DEEPBIND ? symbols_count_loads() : 0;
	return NEXT(void *, "dlopen");
}

/*
 * glibc's start-up code in each object calls this if anyone defines it, when all that came with the
 * object are relocated. dlopen cannot be wrapped instead, as its search depends on its caller.
 */
EXPORT void on_object_start(void) __asm__("__gmon_start__");
EARLY void on_object_start(void)
{
	uint64_t before = loaded_before;

	loaded_before = 0;
	if (before)
		symbols_interpose_on_latest(symbols_count_loads() - before);
	if (kernel_device)
		kernel_device->note_load();
}
