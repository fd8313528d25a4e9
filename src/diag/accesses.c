#include "diag/accesses.h"

#include "diag/address_sanitizer.h"
#include "diag/finding.h"
#include "diag/heap_check.h"
#include "diag/memcheck.h"

#define FILTER_BITS (1U << 20)
#define FILTER_PAGE 4096
#define MOST_FILTERED_PAGES 256

#define MISTAKES_AT_ONCE 4

/* Under --check, peers wait for so many, after which a program that is right runs at speed. */
#define AWAITED_VERDICTS 1024
#define VERDICT_PATIENCE_NS NS_PER_S
#define VERDICT_CHECK_NS (10 * NS_PER_US)

THREAD_LOCAL struct stack *accesses_request;

/* Held while notes are judged, and while a block is freed, so that none is judged too late. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool is_inside;

static struct hca *own_hca;
static bool has_had_region; /* under the adapter lock */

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
	if (!has_had_region && !debug_settings.has_valgrind)
		mr->object.hca->session.arena.header->watched.verdicts_awaited = AWAITED_VERDICTS;
	has_had_region = true;
	if (debug_settings.has_valgrind)
		memcheck_note_region(mr);
	if (debug_settings.has_valgrind || address_sanitizer_doubts(range) || is_in_doubt(range))
		claims_watch_one(mr->pages);
}

static bool is_known_good(const struct watched *watched, const struct access *access)
{
	for (const struct good_range *good = watched->good; good < watched->good + GOOD_RANGES;
	     good++)
		if (load_acquire(&good->key) == access->key &&
		    access->address >= load_relaxed(&good->start) &&
		    access->address + access->length <= load_relaxed(&good->end))
			return true;
	return false;
}

/* The write may damage what the report needs. An owner that is stopped is waited for only once. */
static void await_verdict(struct peer *peer, uint32_t slot)
{
	struct watched *watched = &peer->arena->header->watched;
	uint64_t end_ns = os_now_ns() + VERDICT_PATIENCE_NS;

	while (watched->verdicts_awaited && watched->access_states[slot] != SLOT_FREE &&
	       peer_is_present(peer)) {
		if (os_now_ns() > end_ns)
			watched->verdicts_awaited = 0;
		os_sleep_ns(VERDICT_CHECK_NS);
	}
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
	if (is_known_good(watched, &access))
		return;
	if (accesses_request)
		access.stack = stack_lend(accesses_request, arena, peer ? peer->id : session->id);

	uint32_t slot = watched->next_access++ % ACCESS_SLOTS;
	bool is_noted = slot_fill(&watched->access_states[slot], &watched->accesses[slot], &access);

	if (!is_noted)
		watched->has_lost_accesses = true;
	if (!atomic_exchange(&watched->has_accesses, true) && peer)
		os_signal(peer->doorbell);
	if (!peer)
		accesses_judge(own_hca);
	else if (is_noted && writes)
		await_verdict(peer, slot);
}

static void note_good(struct watched *watched, const struct access *access, struct range block)
{
	static uint32_t next;
	struct good_range *good = &watched->good[next++ % GOOD_RANGES];

	good->key = 0;
	good->start = range_is_empty(block) ? access->address : block.start;
	good->end = range_is_empty(block) ? access->address + access->length : block.end;
	good->key = access->key;
}

struct verdicts {
	uint32_t count;
	uint32_t slots[MISTAKES_AT_ONCE]; /* which stay busy until their mistake is reported */
	struct heap_mistake mistakes[MISTAKES_AT_ONCE];
};

static void judge(struct hca *hca, uint32_t slot, struct verdicts *verdicts)
{
	struct watched *watched = &hca->session.arena.header->watched;
	struct access access = watched->accesses[slot];
	struct heap_mistake mistake = { 0 };

	memcheck_judge(&access, false);

	struct range block = address_sanitizer_judge(&access, false);

	if (heap_check_judge(hca, &access, &mistake) && verdicts->count < MISTAKES_AT_ONCE) {
		watched->access_states[slot] = SLOT_BUSY;
		verdicts->slots[verdicts->count] = slot;
		verdicts->mistakes[verdicts->count++] = mistake;
		return;
	}
	if (mistake.block.size)
		block = (struct range){ mistake.block.start,
					mistake.block.start + mistake.block.size };
	if (!debug_settings.has_valgrind && !mistake.block.is_freed &&
	    !is_known_good(watched, &access))
		note_good(watched, &access, block);
	if (watched->verdicts_awaited && !debug_settings.has_asan)
		watched->verdicts_awaited--;
	store_release(&watched->access_states[slot], SLOT_FREE);
}

/* With the mutex. The oldest notes come first. */
static void judge_all(struct hca *hca, struct verdicts *verdicts)
{
	struct watched *watched = &hca->session.arena.header->watched;
	uint32_t first = watched->next_access;

	if (!atomic_exchange(&watched->has_accesses, false))
		return;
	for (uint32_t i = 0; i < ACCESS_SLOTS; i++)
		if (load_acquire(&watched->access_states[(first + i) % ACCESS_SLOTS]) == SLOT_FULL)
			judge(hca, (first + i) % ACCESS_SLOTS, verdicts);
	if (atomic_exchange(&watched->has_lost_accesses, false))
		memcheck_note_lost_accesses(hca);
}

/*
 * Before a block is freed, or with NULL. Returns a block that has had to make room for it, or NULL.
 */
static void *judge_before(struct hca *hca, const struct kept_block *freed)
{
	struct watched *watched = &hca->session.arena.header->watched;
	struct verdicts verdicts;

	verdicts.count = 0;
	pthread_mutex_lock(&mutex);
	judge_all(hca, &verdicts);
	for (uint32_t i = 0; freed && i < GOOD_RANGES; i++)
		watched->good[i].key = 0;

	void *oldest = freed && freed->freed_at ? heap_check_keep(freed) : NULL;

	pthread_mutex_unlock(&mutex);
	for (uint32_t i = 0; i < verdicts.count; i++) {
		heap_check_report(hca, &verdicts.mistakes[i]);
		watched->access_states[verdicts.slots[i]] = SLOT_FREE;
	}
	return oldest;
}

void accesses_judge(struct hca *hca)
{
	if (is_inside || finding_is_under_way || !hca->session.id)
		return;
	is_inside = true;
	judge_before(hca, NULL);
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

	void *oldest = judge_before(own_hca, &(struct kept_block){ block, size, stack_here() });

	if (oldest)
		heap_check_release(oldest);
	release_blocks(NULL);
	is_inside = false;
	return true;
}

static void before_sanitizers_free(const void *block, size_t size)
{
	scoped_errno();

	if (!accesses_may_keep(block, size) || !watch_block(block, size))
		return;
	is_inside = true;
	judge_before(own_hca, &(struct kept_block){ 0 });
	is_inside = false;
}

void accesses_start(struct hca *hca)
{
	own_hca = hca;
	debug_settings.has_asan = address_sanitizer_start(before_sanitizers_free);
}

void accesses_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
	has_had_region = false;
}
