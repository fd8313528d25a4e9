#include "mem/claims.h"

#include "ipc/visit.h"
#include "mem/extent.h"
#include "mem/grant.h"
#include "mem/holes.h"
#include "mem/move.h"
#include "mem/pages_session.h"
#include "util/mapping.h"
#include "util/os.h"

#include <pthread.h>
#include <threads.h>

static struct claims {
	pthread_mutex_t mutex;
	/* Held briefly. Either mutex is enough to read the next two fields, and both to write. */
	pthread_mutex_t index_mutex;
	struct interval_tree trees[2]; /* by is_moved() */
	struct range unclaimed;
	_Atomic uint64_t due_ns;
} claims;

/* In a page that the kernel wipes in a child, however that was made. */
static _Atomic(_Atomic bool *) started;

static THREAD_LOCAL unsigned locks_held;
THREAD_LOCAL bool claims_inside_libc;

bool claims_are_started(void)
{
	_Atomic bool *flag = load_acquire(&started);

	return flag && load_acquire(flag);
}

bool claims_start(void)
{
	_Atomic bool *flag = started ? started : mapping_create_scratch(os_page_size());

	if (!flag)
		return false;
	os_advise((uintptr_t)flag, os_page_size(), MADV_WIPEONFORK);
	claims = (struct claims){ PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER,
				  .due_ns = NEVER };
	*flag = true;
	started = flag;
	return true;
}

void claims_forget(void)
{
	if (started)
		*started = false;
	locks_held = 0;
}

/* In glibc a mtx_t is the same mutex, by functions that no sanitizer intercepts. */
static void lock(pthread_mutex_t *mutex)
{
	locks_held++;
	if (claims_inside_libc)
		mtx_lock((mtx_t *)mutex);
	else
		pthread_mutex_lock(mutex);
}

static void unlock(pthread_mutex_t *mutex)
{
	if (claims_inside_libc)
		mtx_unlock((mtx_t *)mutex);
	else
		pthread_mutex_unlock(mutex);
	locks_held--;
}

void claims_lock(void)
{
	lock(&claims.mutex);
}

void claims_unlock(void)
{
	unlock(&claims.mutex);
}

bool claims_may_lock(void)
{
	return claims_are_started() && !locks_held;
}

bool claims_concern(struct range range)
{
	if (!claims_may_lock())
		return false;
	lock(&claims.index_mutex);

	bool found = claims_next(NULL, range) || ranges_meet(range, claims.unclaimed);

	unlock(&claims.index_mutex);
	return found;
}

uint64_t claims_due_ns(void)
{
	return claims_are_started() ? claims.due_ns : NEVER;
}

void claims_set_due(uint64_t due_ns)
{
	claims.due_ns = due_ns;
}

void claims_wake_by(uint64_t due_ns)
{
	if (due_ns >= claims.due_ns)
		return;
	claims.due_ns = due_ns;
	os_signal(pages_session->doorbell);
}

/* ---- Keys ---- */

static enum key_phase describe(const struct claim *claim, struct key_record *record)
{
	bool asks = !claim->extent && claim->must_ask_kernel && !(claim->marks & KEY_IS_PROTECTED);

	record->verdict = claim->verdict;
	store_release(&record->holes, claim->holes);
	store_release(&record->marks, claim->marks);
	store_release(&record->extent, asks ? EXTENT_UNPINNED : claim->extent);
	return (claim->must_ask_kernel && !claim->extent) || claim->marks || claim->holes
		       ? KEY_SPECIAL
		       : KEY_VALID;
}

/* A peer may invalidate a key meanwhile. */
static void update_keys(struct claim *claim)
{
	list_for_each(struct claim_key, link, &claim->keys, node) {
		enum key_phase phase = describe(claim, link->record);
		uint64_t state = link->record->state;

		while (key_is_open(state) &&
		       !atomic_compare_exchange_weak(&link->record->state, &state,
						     key_state((uint32_t)state, phase)))
			continue;
	}
}

void claims_open_key(struct claim *claim, struct claim_key *link, struct key_record *record,
		     uint32_t key)
{
	scoped_claims_lock();
	link->record = record;
	list_append(&claim->keys, &link->node);
	store_release(&record->state, key_state(key, describe(claim, record)));
}

void claims_drop_key(struct claim_key *link)
{
	if (!link->record)
		return;
	scoped_claims_lock();
	list_remove(&link->node);
	link->record = NULL;
}

/* ---- The index ---- */

static bool is_moved(const struct claim *claim)
{
	return claim->verdict == PAGES_MOVED;
}

/* Puts the claim in the tree for `verdict`, or in none. */
static void relist(struct claim *claim, bool is_listed, enum page_verdict verdict)
{
	bool was_moved = claim->is_listed && is_moved(claim);

	lock(&claims.index_mutex);
	if (claim->is_listed)
		interval_remove(&claims.trees[is_moved(claim)], &claim->pages);
	claim->is_listed = is_listed;
	claim->verdict = (uint8_t)verdict;
	if (is_listed)
		interval_insert(&claims.trees[is_moved(claim)], &claim->pages);
	if (was_moved && !range_is_empty(claims_first_unclaimed(claim_range(claim))))
		claims.unclaimed = range_hull(claims.unclaimed, claim_range(claim));
	unlock(&claims.index_mutex);
}

void claims_add(struct claim *claim, struct range range)
{
	claim->pages.start = range.start;
	claim->pages.end = range.end;
	relist(claim, !range_is_empty(range), claim->verdict);
}

void claims_remove(struct claim *claim)
{
	relist(claim, false, claim->verdict);
	list_remove(&claim->queue_node);
	holes_free(claim->holes, claim_range(claim));
	claim->holes = claim->marks = 0;
}

struct claim *claims_next(const struct claim *after, struct range range)
{
	bool in_second = after && is_moved(after);
	struct interval *next = interval_next(&claims.trees[in_second],
					      after ? &after->pages : NULL, range.start, range.end);

	if (!next && !in_second)
		next = interval_next(&claims.trees[true], NULL, range.start, range.end);
	return next ? container_of(next, struct claim, pages) : NULL;
}

struct range claims_first_unclaimed(struct range range)
{
	range_set_for_each(run, &moved_pages, range)
	{
		struct range gap = run;

		if (interval_find_gap(&claims.trees[true], &gap.start, &gap.end))
			return gap;
	}
	return (struct range){ 0 };
}

struct range claims_unclaimed(void)
{
	return claims.unclaimed;
}

void claims_note_unclaimed(struct range range)
{
	struct range hull = range_hull(claims.unclaimed, range);

	if (range_is_empty(claims_first_unclaimed(hull)))
		hull = (struct range){ 0 };
	lock(&claims.index_mutex);
	claims.unclaimed = hull;
	unlock(&claims.index_mutex);
}

/* ---- Changes ---- */

static void set_grant(struct claim *claim, bool is_needed)
{
	if (is_needed != claim->holds_grant)
		claims_wake_by(grant_count(is_needed ? 1 : -1));
	claim->holds_grant = is_needed;
}

static uint32_t swap_way(struct claim *claim, uint32_t extent, enum page_verdict verdict)
{
	uint32_t old = claim->extent;

	if (is_moved(claim) != (verdict == PAGES_MOVED))
		relist(claim, claim->is_listed, verdict);
	claim->verdict = (uint8_t)verdict;
	claim->extent = extent;
	set_grant(claim, claim->is_for_peers && !extent &&
				 pages_session->fabric->settings.path != PATH_WIRE);
	update_keys(claim);
	return old;
}

void claims_set_way(struct claim *claim, uint32_t extent, enum page_verdict verdict)
{
	extent_put(swap_way(claim, extent, verdict));
}

void claims_lose(struct range range)
{
	bool any = false;

	claims_for_each(claim, range)
	{
		struct range whole = claim_range(claim), lost = range_common(whole, range);

		if (range_length(lost) == range_length(whole) ||
		    !holes_add(&claim->holes, whole, lost)) {
			claim->marks |= KEY_IS_LOST;
			relist(claim, false, claim->verdict);
			set_grant(claim, false);
		}
		if (claim->verdict == PAGES_LATER)
			claim->verdict = PAGES_WITHDRAWN;
		list_remove(&claim->queue_node);
		update_keys(claim);
		any = true;
	}
	if (any)
		visit_quiesce_from_anywhere(pages_session);
}

void claims_protect(struct range range, int protection)
{
	bool any = false;

	claims_for_each(claim, range)
	{
		if (claim->marks & KEY_IS_PROTECTED || !(claim->protection & ~protection))
			continue;
		claim->marks |= KEY_IS_PROTECTED;
		update_keys(claim);
		any = true;
	}
	if (any)
		visit_quiesce_from_anywhere(pages_session);
}

void claims_watch_one(struct claim *claim)
{
	scoped_claims_lock();
	claim->marks |= KEY_IS_WATCHED;
	update_keys(claim);
}

/* A key of no PD is the adapter's own, for a ring. */
static bool has_region_on(const struct claim *claim, struct range range)
{
	list_for_each(struct claim_key, link, &claim->keys, node) {
		const struct key_record *record = link->record;

		if (record->pd && record->address < range.end &&
		    range.start < record->address + record->length)
			return true;
	}
	return false;
}

bool claims_watch(struct range range)
{
	bool has_any = false, has_new = false;

	if (!claims_concern(range))
		return false;
	scoped_claims_lock();
	claims_for_each(claim, range)
	{
		if (!has_region_on(claim, range))
			continue;
		has_any = true;
		has_new |= !(claim->marks & KEY_IS_WATCHED);
		claim->marks |= KEY_IS_WATCHED;
		update_keys(claim);
	}
	if (has_new)
		visit_quiesce_from_anywhere(pages_session);
	return has_any;
}

void claims_unprotect(struct claim *claim)
{
	claim->marks &= (uint8_t)~KEY_IS_PROTECTED;
	update_keys(claim);
}

void claims_unmap(struct range range)
{
	for (struct interval *next;
	     (next = interval_next(&claims.trees[true], NULL, range.start, range.end));) {
		uint32_t extent =
			swap_way(container_of(next, struct claim, pages), 0, PAGES_WITHDRAWN);

		visit_quiesce_from_anywhere(pages_session);
		extent_put(extent);
	}
}
