#include "hca/key.h"

#include "hca/translation.h"
#include "mem/holes.h"
#include "mem/own.h"

#include <linux/futex.h>

#define ZOMBIE_PATIENCE_NS NS_PER_S
#define ZOMBIE_CHECK_NS (100 * NS_PER_US)

struct key_record *key_find(struct arena *arena, uint32_t key)
{
	struct key_record *record = key_locate(arena, key);
	uint64_t state = record ? load_acquire(&record->state) : 0;

	return key_is_open(state) && (uint32_t)state == key ? record : NULL;
}

/* One that has just died is about to be made a zombie, if the manager is running. */
static uint32_t settled_id(struct session *session, const struct member *member)
{
	for (uint64_t end_ns = 0;
	     load_acquire(&member->presence) & FUTEX_OWNER_DIED && !session->lost;
	     os_sleep_ns(ZOMBIE_CHECK_NS)) {
		end_ns = end_ns ? end_ns : os_now_ns() + ZOMBIE_PATIENCE_NS;
		if (os_now_ns() > end_ns)
			break;
	}
	return member_id_of(member);
}

struct peer *key_find_in_sharers(struct arena *arena, uint32_t key)
{
	for (uint32_t word = 0; word < MAX_MEMBERS / 64; word++) {
		for (uint64_t bits = load_relaxed(&arena->header->sharers[word]); bits;
		     bits &= bits - 1) {
			struct member *member =
				&arena->session->fabric
					 ->members[word * 64 + (unsigned)__builtin_ctzll(bits)];
			struct peer *peer;

			if (peer_get(arena->session, settled_id(arena->session, member), &peer))
				continue;
			if (key_find(peer->arena, key))
				return peer;
			peer_put(peer);
		}
	}
	return NULL;
}

bool key_has_lost(const struct arena *arena, const struct key_record *record, struct span span)
{
	return span.length && (load_acquire(&record->marks) & KEY_IS_LOST ||
			       (record->kind != KEY_DEVICE_MEMORY &&
				holes_meet(arena, load_acquire(&record->holes), span_range(span))));
}

/* A guest's buffer is plain memory if its pages follow each other. */
static void resolve_whole(struct arena *arena, const struct key_record *record, struct span *span)
{
	struct span run = *span;

	if (translate(arena, record, &run) && run.length == span->length)
		*span = run;
}

NOINLINE enum key_verdict key_resolve_rare(struct arena *arena, struct key_use use,
					   struct ibv_sge range, struct span *span)
{
	const struct key_record *record = key_find(arena, range.lkey);
	struct peer *sharer = record ? NULL : key_find_in_sharers(arena, range.lkey);

	if (sharer)
		record = key_locate(sharer->arena, range.lkey);

	/* The adapter's own null key serves every PD. */
	if (record && record->kind == KEY_NULL && !record->pd)
		use.pd = 0;
	enum key_verdict verdict = record ? key_check_use(record, use, range, span) : KEY_UNKNOWN;
	bool is_memory =
		!verdict && !sharer && record->kind != KEY_NULL && record->kind != KEY_INDIRECT;

	if (is_memory && key_has_lost(arena, record, *span))
		return KEY_UNMAPPED_SINCE;
	if (is_memory && record->marks & KEY_IS_WATCHED && span->length && !use.only_looks)
		container_of(arena->session, struct hca, session)
			->debug->accessed(arena, range.lkey, *span, use.access & WRITING_ACCESS);
	if (!verdict &&
	    (!is_memory || (arena == &arena->session->arena && record->marks & KEY_IS_PROTECTED)))
		*span = (struct span){ range.addr, range.length, range.lkey };
	if (!verdict && !sharer && range.length && translation_is_needed(arena, record))
		resolve_whole(arena, record, span);
	if (sharer)
		peer_put(sharer);
	if (!verdict && span->extent == EXTENT_UNPINNED && arena == &arena->session->arena &&
	    range.length && !use.knows_pages &&
	    !own_populate(span->address, span->address + span->length, use.access & WRITING_ACCESS))
		return KEY_NOT_MAPPED;
	return verdict;
}

bool key_revoke(const struct guard *guard, struct key_record *record, uint32_t key)
{
	uint64_t state = load_relaxed(&record->state);
	enum guard_result result = GUARD_MISMATCH;

	/* Its owner can change it from valid to special meanwhile. */
	while (result == GUARD_MISMATCH && key_is_open(state) && (uint32_t)state == key)
		result = guard_cas64(guard, &record->state, &state, key_state(key, KEY_FREE));
	return result != GUARD_CANCELLED;
}

void key_note_end(struct arena *arena, uint32_t key)
{
	arena->header->ended_keys[arena->header->ended_key_count++ % ENDED_KEYS] =
		(struct ended_key){ key, arena->session->member->process };
}

bool key_explain_end(struct arena *arena, uint32_t key, const char *role)
{
	const struct key_record *record = key_locate(arena, key);

	for (const struct ended_key *ended = arena->header->ended_keys;
	     key && ended < arena->header->ended_keys + ENDED_KEYS; ended++)
		if (ended->key == key)
			return refuse(true, "%s %#x was deregistered by process %d (%.16s)", role,
				      key, ended->by.pid, ended->by.name);
	return record && record->kind == KEY_REGION && (uint32_t)record->state == key &&
	       refuse(true, "%s %#x was deregistered, many regions ago", role, key);
}

static void explain_unknown(struct arena *arena, uint32_t key, const char *role)
{
	const struct key_record *record = key_locate(arena, key);
	uint32_t current = record ? (uint32_t)record->state : 0;

	if (key_explain_end(arena, key, role))
		return;
	if (!key || !record || current >> KEY_TAG_BITS != key >> KEY_TAG_BITS ||
	    record->kind == KEY_REGION)
		explain("%s %#x is not a key of that process", role, key);
	else if (current == key)
		explain("%s %#x has been invalidated, or was never bound", role, key);
	else
		explain("%s %#x has the wrong low byte: the key is now %#x", role, key, current);
}

static void explain_range(const struct key_record *record, struct ibv_sge range, const char *role)
{
	uint64_t offset = range.addr - record->iova;
	bool is_before = range.addr < record->iova;
	uint64_t excess = is_before ? -offset : offset + range.length - record->length;

	explain("%s %#x covers %" PRIu64 " bytes at %#" PRIx64 ", and the %u at %#" PRIx64
		" %s %" PRIu64 " byte%s %s",
		role, range.lkey, record->length, record->iova, range.length, range.addr,
		is_before ? "start" : "end", excess, excess == 1 ? "" : "s",
		is_before ? "before them" : "past them");
}

COLD void key_explain(struct arena *arena, enum key_verdict verdict, struct key_use use,
		      struct ibv_sge range, const char *role)
{
	const struct key_record *record = key_find(arena, range.lkey);

	if (verdict == KEY_UNKNOWN)
		explain_unknown(arena, range.lkey, role);
	else if (!record)
		explain("%s %#x is another process's, and its PD, rights or range do not fit", role,
			range.lkey);
	else if (verdict == KEY_NOT_MAPPED)
		explain("%s %#x is %s, and %u bytes at %#" PRIx64 " are not mapped for this use",
			role, range.lkey,
			record->verdict == PAGES_ON_DEMAND ? "paged on demand" : "of a file",
			range.length, range.addr);
	else if (verdict == KEY_UNMAPPED_SINCE)
		explain("%s %#x has %u bytes at %#" PRIx64
			" that were unmapped after its registration",
			role, range.lkey, range.length, range.addr);
	else if (verdict == KEY_WRONG_PD)
		explain("%s %#x is of PD %u, not of the queue's PD %u", role, range.lkey,
			record->pd, use.pd);
	else if (verdict == KEY_WRONG_QP)
		explain("%s %#x is a window bound to QP %#x, not to QP %#x", role, range.lkey,
			record->qpn, use.qpn);
	else if (verdict == KEY_NO_ACCESS && use.access & ~record->access & ACCESS_AS_LKEY)
		explain("%s %#x is a window's, and has no local use", role, range.lkey);
	else if (verdict == KEY_NO_ACCESS)
		explain("%s %#x has access %s, and needs %s", role, range.lkey,
			access_text(record->access).text,
			access_text(use.access & ~record->access).text);
	else
		explain_range(record, range, role);
}

void key_lock(struct hca *hca)
{
	pthread_mutex_lock(&hca->key_mutex);
}

void key_unlock(struct hca *hca)
{
	pthread_mutex_unlock(&hca->key_mutex);
}

/* Undoes key_index(). The two top bits, 0 and 1, keep every key apart from 0 and from all ones. */
static uint32_t key_for(struct session *session, uint32_t index, uint8_t tag)
{
	struct key_cipher cipher = session->arena.key_cipher;
	uint32_t inverse = cipher.factor;

	/* Newton's method: each step doubles the bits that are right. */
	while (inverse * cipher.factor != 1)
		inverse *= 2 - inverse * cipher.factor;

	uint32_t place = index * inverse & KEY_PLACE_MASK;

	place = ((place ^ place >> KEY_PLACE_BITS / 2) * inverse ^ cipher.salt) & KEY_PLACE_MASK;
	return (1U << KEY_PLACE_BITS | place) << KEY_TAG_BITS | tag;
}

struct key_record *key_create(struct hca *hca, void *owner, enum key_kind kind, uint32_t *key)
{
	struct arena_header *header = hca->session.arena.header;
	int index = table_add(&hca->keys, owner, ARENA_MAX_KEYS);

	if (index < 0)
		return NULL;

	struct key_record *record = arena_key(&hca->session.arena, (uint32_t)index);

	if (!record) {
		table_remove(&hca->keys, (uint32_t)index);
		return NULL;
	}

	/* A place's tag goes on by a secret odd step, so an old key is long in coming back. */
	uint32_t last = (uint32_t)load_relaxed(&record->state);

	if (!last) {
		last = (uint32_t)os_random();
		record->tag_step = (uint8_t)(last >> KEY_TAG_BITS) | 1;
	}
	*key = key_for(&hca->session, (uint32_t)index, (uint8_t)(last + record->tag_step));
	record->kind = (uint8_t)kind;
	store_relaxed(&record->marks, 0);
	store_relaxed(&record->holes, 0);
	store_release(&record->state, key_state(*key, KEY_FREE));
	mark_raise(&header->key_end, (uint32_t)index + 1);
	return record;
}

void key_destroy(struct hca *hca, uint32_t key)
{
	struct key_record *record = key_locate(&hca->session.arena, key);

	store_release(&record->state, key_state((uint32_t)load_relaxed(&record->state), KEY_FREE));
	table_remove(&hca->keys, key_index(&hca->session.arena, key));
}

void *key_owner(struct hca *hca, uint32_t key, enum key_kind kind)
{
	const struct key_record *record = key_locate(&hca->session.arena, key);

	if (!record || record->kind != kind)
		return NULL;
	return table_get(&hca->keys, key_index(&hca->session.arena, key));
}

uint32_t key_list(struct hca *hca, void *owner, const struct key_record *facts)
{
	uint32_t key = 0;

	scoped_mutex(&hca->key_mutex);

	struct key_record *record = key_create(hca, owner, facts->kind, &key);

	if (record) {
		record->iova = record->access = record->qpn = 0;
		record->extent = 0;
		record->pd = facts->pd;
		record->device = facts->device;
		record->address = facts->address;
		record->length = facts->length;
		store_release(&record->state, key_state(key, KEY_SPECIAL));
	}
	return key;
}

void key_unlist(struct hca *hca, uint32_t key)
{
	scoped_mutex(&hca->key_mutex);
	key_destroy(hca, key);
}
