#include "front/interpose/checked_memory.h"

#include "diag/accesses.h"
#include "diag/heap_check.h"
#include "diag/injection_point.h"
#include "diag/tracker.h"
#include "front/interpose/symbols.h"
#include "front/process.h"

#include <sys/mman.h>

static struct range program;

/*
 * A library's calls may come with any lock held. If a program that is not position-independent
 * takes a function's address, they too go through the program's table.
 */
static bool is_programs(const void *caller)
{
	return (uintptr_t)caller - program.start < range_length(program);
}

/* An adapter has the pages pinned, and so would still send what they held. */
static int hook_munmap(void *address, size_t length)
{
	if (is_programs(__builtin_return_address(0))) {
		scoped_errno();

		if (tracker_take_memory((uintptr_t)address, length, 0, "unmapped"))
			injection_point_release_all(&process_hca);
	}
	return munmap(address, length);
}

static bool keep_block(void *block, size_t size, const void *caller)
{
	scoped_errno();

	if (stack_is_ours(caller))
		return false;
	if (is_programs(caller))
		tracker_take_memory((uintptr_t)block, size, 0, "freed");
	return accesses_keep(block, size);
}

void checked_memory_start(void)
{
	static const struct symbol_patch patch = { "munmap", (void *)hook_munmap };

	program = symbols_program_range();
	symbols_patch(NULL, &patch, 1);
	if (&softhca_heap) {
		softhca_heap.keeps = keep_block;
		softhca_heap.may_keep = accesses_may_keep;
	}
}
