#include "mem/changes.h"

#include "ipc/peer.h"
#include "mem/grant.h"
#include "mem/move.h"
#include "mem/mover.h"
#include "mem/pages_session.h"
#include "mem/survey.h"
#include "util/os.h"

void changes_before_unmap(struct range range)
{
	scoped_claims_lock();
	claims_lose(range);
}

void changes_after_unmap(struct range range)
{
	scoped_claims_lock();
	mover_find_unmapped(range, true);
	claims_note_unclaimed((struct range){ 0 });
}

void changes_before_protect(struct range range, int protection)
{
	scoped_claims_lock();
	claims_protect(range, protection);
}

void changes_after_protect(struct range range)
{
	scoped_claims_lock();
	claims_for_each(claim,
			range) if (claim->marks & KEY_IS_PROTECTED &&
				   survey_has_protection(claim_range(claim), claim->protection))
		claims_unprotect(claim);
}

void changes_discard(struct range range)
{
	scoped_claims_lock();
	mover_find_unmapped(range, false);
	/*
	 * It fails on locked pages, as the program's call does; before Linux 6.7 on protected ones
	 * too.
	 */
	range_set_for_each(run, &moved_pages, range) if (os_advise(run.start, range_length(run),
								   MADV_REMOVE) == -EACCES)
		move_zero(run);
}

bool changes_before_private_use(struct range range, bool exclusive, bool is_owned)
{
	scoped_claims_lock();
	/* None may move in while the call is made. */
	claims_for_each(claim, range)
	{
		if (list_empty(&claim->queue_node))
			continue;
		list_remove(&claim->queue_node);
		claims_set_way(claim, 0, PAGES_WITHDRAWN);
	}
	return mover_give_back(range, exclusive, is_owned);
}

void changes_after_private_use(struct range range)
{
	scoped_claims_lock();
	claims_for_each(claim, range) if (claim->verdict == PAGES_WITHDRAWN && !claim->holes)
		mover_add_later(claim);
}

bool changes_rejoin(struct range range)
{
	if (!move_has_ever_moved())
		return false;
	/* The child of a fork has its parent's mappings, and no claims. */
	if (!claims_are_started())
		return move_rejoin(range);
	if (!claims_may_lock())
		return false;
	scoped_claims_lock();
	return mover_rejoin(range);
}

void changes_after_lock_all(bool fills)
{
	struct vma_reader reader;

	if (vma_open(&reader, VMA_MOST))
		return;
	for (struct vma vma; vma_next(&reader, ALL_ADDRESSES, &vma);) {
		if (procfs_after(vma.name, "/memfd:softhca") && !move_is_in_place(&vma))
			sys_call(SYS_munlock, vma.start, vma.end - vma.start);
		else if (fills)
			sys_call(SYS_mlock, vma.start, vma.end - vma.start);
	}
	vma_close(&reader);
}

void changes_note_tracer(unsigned long tracer)
{
	grant_note_tracer(tracer);
	if (!claims_may_lock())
		return;
	scoped_claims_lock();
	grant_name_tracer();
}

void changes_note_user(void)
{
	/* For peers to close their descriptors. One that is stopped does when it goes on. */
	const uint64_t patience_ns = NS_PER_S;

	if (!pages_session || !session_check_user(pages_session))
		return;
	peer_return_memory_fds(pages_session);
	if (!claims_may_lock())
		return;
	claims_lock();
	grant_follow_user();
	claims_unlock();
	for (uint64_t end_ns = os_now_ns() + patience_ns;
	     pages_session->has_other_user && pages_session->arena.header->memory_fds_lent &&
	     os_now_ns() < end_ns;)
		os_sleep_ns(NS_PER_MS);
}
