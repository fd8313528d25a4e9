#include "diag/accesses.h"

#include "diag/address_sanitizer.h"
#include "diag/finding.h"
#include "diag/heap_check.h"
#include "diag/memcheck.h"

#define FILTER_BITS (1U << 20)
#define FILTER_PAGE 4096
#define MOST_FILTERED_PAGES 256

#define MISTAKES_AT_ONCE 4

THREAD_LOCAL struct stack *accesses_request;

/* Held while notes are judged, and while a block is freed, so that none is judged too late. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool is_inside;

static struct hca *own_hca;

/* The pages that have ever had a region, which most calls of free() need no more than. */
static _Atomic uint64_t filter[FILTER_BITS / 64];

bool accesses_may_keep(const void *block, size_t size)
{
	uint64_t first = (uintptr_t)block / FILTER_PAGE,
		 last = ((uintptr_t)block + size) / FILTER_PAGE;

	for (uint64_t page = first; page <= last; page++)
		if (page - first == MOST_FILTERED_PAGES ||
		    load_relaxed(&filter[page % FILTER_BITS / 64]) >> page % 64 & 1)
			return claims_concern(
				(struct range){ (uintptr_t)block, (uintptr_t)block + size });
	return false;
}

static void add_to_filter(struct range range)
{
	uint64_t first = range.start / FILTER_PAGE;

	for (uint64_t page = first; page <= range.end / FILTER_PAGE && page - first < FILTER_BITS;
	     page++)
		if (!bit_is_set(filter, page % FILTER_BITS))
			bit_set(filter, page % FILTER_BITS);
}

static bool is_in_doubt(struct range region)
{
	scoped_mutex(&mutex);
	return heap_check_doubts(region);
}

void accesses_note_region(struct mr *mr)
{
	const struct key_record *record = mr->record;
	struct range range = { record->address, record->address + record->length };

	if (!mr->pages || !record->pd || !record->length)
		return;
	/* Such a key follows its addresses, whatever comes to be there. */
	if (record->access & IBV_ACCESS_ON_DEMAND && !debug_settings.has_valgrind)
		return;
	add_to_filter(range);
	if (debug_settings.has_valgrind)
		memcheck_note_region(mr);
	if (debug_settings.has_valgrind || address_sanitizer_doubts(range) || is_in_doubt(range))
		claims_watch_one(mr->pages);
}

void accesses_note(struct arena *arena, uint32_t key, struct span span, bool writes)
{
	struct session *session = arena->session;
	struct watched *watched = &arena->header->watched;
	struct peer *peer =
		arena == &session->arena ? NULL : container_of(arena, struct peer, own_view);
	struct access access = { span.address, span.length, key,
				 session->id,  0,	    session->member->process,
				 writes };

	if (!peer && (debug_settings.has_valgrind || debug_settings.has_asan)) {
		memcheck_judge(&access, true);
		address_sanitizer_judge(&access, true);
		return;
	}
	if (accesses_request)
		access.stack = stack_lend(accesses_request, arena, peer ? peer->id : session->id);

	uint32_t slot = watched->next_access++ % ACCESS_SLOTS;

	if (!slot_fill(&watched->access_states[slot], &watched->accesses[slot], &access))
		watched->has_lost_accesses = true;
	if (!atomic_exchange(&watched->has_accesses, true))
		os_signal(peer ? peer->doorbell : session->doorbell);
}

/* With the mutex. Returns how many mistakes it has found. The oldest notes come first. */
static uint32_t judge_all(struct hca *hca, struct heap_mistake mistakes[MISTAKES_AT_ONCE])
{
	struct watched *watched = &hca->session.arena.header->watched;
	uint32_t count = 0, first = watched->next_access;

	if (!atomic_exchange(&watched->has_accesses, false))
		return 0;
	for (uint32_t i = 0; i < ACCESS_SLOTS; i++) {
		uint32_t slot = (first + i) % ACCESS_SLOTS;

		if (load_acquire(&watched->access_states[slot]) != SLOT_FULL)
			continue;

		struct access access = watched->accesses[slot];

		store_release(&watched->access_states[slot], SLOT_FREE);
		memcheck_judge(&access, false);
		address_sanitizer_judge(&access, false);
		if (count < MISTAKES_AT_ONCE && heap_check_judge(hca, &access, &mistakes[count]))
			count++;
	}
	if (atomic_exchange(&watched->has_lost_accesses, false))
		memcheck_note_lost_accesses(hca);
	return count;
}

/* `freed` may be NULL. Returns a block that has had to make room for it, or NULL. */
static void *judge_and_keep(struct hca *hca, const struct kept_block *freed)
{
	struct heap_mistake mistakes[MISTAKES_AT_ONCE];

	pthread_mutex_lock(&mutex);

	uint32_t count = judge_all(hca, mistakes);
	void *oldest = freed ? heap_check_keep(freed) : NULL;

	pthread_mutex_unlock(&mutex);
	for (uint32_t i = 0; i < count; i++)
		heap_check_report(hca, &mistakes[i]);
	return oldest;
}

void accesses_judge(struct hca *hca)
{
	if (is_inside || finding_is_under_way || !hca->session.id)
		return;
	is_inside = true;
	judge_and_keep(hca, NULL);
	is_inside = false;
}

static void release_blocks(bool (*is_done_with)(struct range block))
{
	for (void *block;; heap_check_release(block)) {
		scoped_mutex(&mutex);
		if (!(block = heap_check_take(is_done_with)))
			return;
	}
}

static bool has_no_region(struct range block)
{
	return !claims_concern(block);
}

void accesses_note_region_end(struct hca *hca)
{
	accesses_judge(hca);
	is_inside = true;
	release_blocks(has_no_region);
	is_inside = false;
}

static bool watch_block(const void *block, size_t size)
{
	return !is_inside && !finding_is_under_way &&
	       claims_watch((struct range){ (uintptr_t)block, (uintptr_t)block + size });
}

bool accesses_keep(void *block, size_t size)
{
	if (!watch_block(block, size))
		return false;
	is_inside = true;

	void *oldest = judge_and_keep(own_hca, &(struct kept_block){ block, size, stack_here() });

	if (oldest)
		heap_check_release(oldest);
	release_blocks(NULL);
	is_inside = false;
	return true;
}

static void before_sanitizers_free(const void *block, size_t size)
{
	scoped_errno();

	if (accesses_may_keep(block, size) && watch_block(block, size))
		accesses_judge(own_hca);
}

void accesses_start(struct hca *hca)
{
	own_hca = hca;
	debug_settings.has_asan = address_sanitizer_start(before_sanitizers_free);
}

void accesses_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
}
