#include "front/interpose/checked_memory.h"

#include "diag/injection_point.h"
#include "diag/tracker.h"
#include "front/interpose/symbols.h"
#include "front/process.h"

#include <malloc.h>
#include <sys/mman.h>

static struct range program;

/*
 * If a program that is not position-independent takes a function's address, every library's calls
 * go through the program's table, and may come with any lock held.
 */
#define CALLER_IS_PROGRAM \
	((uintptr_t)__builtin_return_address(0) - program.start < range_length(program))

/* An adapter has the pages pinned, and so would still send what they held. */
static void take(void *address, size_t length, const char *how)
{
	scoped_errno();

	if (tracker_take_memory((uintptr_t)address, length, 0, how))
		injection_point_release_all(&process_hca);
}

static int hook_munmap(void *address, size_t length)
{
	if (CALLER_IS_PROGRAM)
		take(address, length, "unmapped");
	return munmap(address, length);
}

static void hook_free(void *address)
{
	if (address && CALLER_IS_PROGRAM)
		take(address, malloc_usable_size(address), "freed");
	free(address);
}

void checked_memory_start(void)
{
	static const struct symbol_patch patches[] = { { "munmap", (void *)hook_munmap },
						       { "free", (void *)hook_free } };

	program = symbols_program_range();
	symbols_patch(NULL, patches, ARRAY_SIZE(patches));
}
