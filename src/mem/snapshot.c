#include "mem/snapshot.h"

#include "mem/attributes.h"
#include "mem/changes.h"
#include "mem/move.h"
#include "mem/own.h"
#include "mem/pages_session.h"
#include "mem/stop.h"
#include "util/mapping.h"
#include "util/os.h"

/* In the page before the copy, so that it cannot be among the pages that it describes. */
struct copy {
	struct copy *next;
	struct range range;
	int protection;
};

struct fork_call {
	long (*make_child)(void *);
	void *argument;
};

static uint64_t pages_of(const struct copy *copy)
{
	return (uintptr_t)copy + os_page_size();
}

/* Returns false if memory or descriptors run out. */
static bool take(struct copy **copies)
{
	struct vma_reader reader;
	bool is_whole = !vma_open(&reader, VMA_SHARED);

	for (struct vma vma; is_whole && vma_next(&reader, ALL_ADDRESSES, &vma);) {
		if (!move_is_of_arena(&vma) ||
		    own_is_second_mapping(pages_session->own_view, vma.start))
			continue;

		struct copy *copy = mapping_create_scratch(os_page_size() + vma.end - vma.start);

		if (!(is_whole = copy))
			break;
		*copy = (struct copy){ *copies, vma_range(&vma), vma.protection };
		*copies = copy;
		move_copy_out(&vma, pages_of(copy));
	}
	vma_close(&reader);
	return is_whole;
}

static void put_in_place(const struct copy *copy)
{
	struct range range = copy->range;
	struct attributes attributes = { 0 };

	if (sys_call(SYS_msync, range.start, range_length(range), MS_ASYNC)) {
		/* MADV_DONTFORK has left it out. */
		sys_call(SYS_munmap, pages_of(copy), range_length(range));
		return;
	}
	attributes_read(range.start, true, &attributes);
	mapping_move(pages_of(copy), range.start, range_length(range));
	attributes_apply(&attributes, range);
	if (copy->protection != READ_WRITE)
		sys_call(SYS_mprotect, range.start, range_length(range), copy->protection);
}

static long fork_with_copies(void *argument)
{
	const struct fork_call *call = argument;
	struct copy *copies = NULL;
	long result = -1;

	if (take(&copies))
		result = call->make_child(call->argument);
	else
		errno = ENOMEM;
	for (struct copy *copy = copies; copy; copy = copies) {
		copies = copy->next;
		if (!result)
			put_in_place(copy);
		mapping_destroy_scratch(copy,
					os_page_size() + (result ? range_length(copy->range) : 0));
	}
	return result;
}

long snapshot_around(long (*make_child)(void *), void *argument)
{
	struct fork_call call = { make_child, argument };
	struct range block = stop_own_control_block();

	if (!claims_are_started())
		return make_child(argument);

	/* A signal handler's fork can come while its thread has the lock, but not during a move. */
	bool locks = claims_may_lock();

	/* The thread's stack may lie in a region. The kernel stores the child's ID there. */
	if (claims_concern(block)) {
		changes_before_private_use(block, false, false);
		changes_after_private_use(block);
	}
	if (locks)
		claims_lock();

	const struct range *runs = moved_pages.runs;
	long result =
		moved_pages.count
			? stop_nobody_and_call(
				  fork_with_copies, &call,
				  (struct range){ runs->start, runs[moved_pages.count - 1].end })
			: make_child(argument);

	if (!result)
		claims_forget();
	else if (locks)
		claims_unlock();
	return result;
}
