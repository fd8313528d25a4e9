/* Memory keys: the one check that every access passes, and this process's table of them. */
#pragma once

#include "abi/names.h"
#include "hca/hca.h"
#include "mem/reach.h"

#define KEY_TAG_BITS 8
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)

#define WRITING_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/*
 * Not an ibv_access_flags bit: regions have it, windows do not, and every use as an lkey needs it.
 */
#define ACCESS_AS_LKEY (1U << 31)

enum key_verdict {
	KEY_OK,
	KEY_UNKNOWN,
	KEY_WRONG_PD,
	KEY_WRONG_QP,
	KEY_NO_ACCESS,
	KEY_OUT_OF_RANGE,
	KEY_NOT_MAPPED,
	KEY_UNMAPPED_SINCE
};

struct key_use {
	uint32_t pd, qpn, access;
	bool knows_pages; /* need not ask whether memory that is paged on demand is there */
	bool only_looks;  /* and moves no byte */
};

#define KEY_PLACE_BITS 22
#define KEY_PLACE_MASK ((1U << KEY_PLACE_BITS) - 1)

/* A secret permutation, so that a key which a peer was given does not show it the others. */
static ALWAYS_INLINE uint32_t key_index(const struct arena *arena, uint32_t key)
{
	struct key_cipher cipher = arena->key_cipher;
	uint32_t place = (key >> KEY_TAG_BITS ^ cipher.salt) * cipher.factor & KEY_PLACE_MASK;

	return (place ^ place >> KEY_PLACE_BITS / 2) * cipher.factor & KEY_PLACE_MASK;
}

/* The record in the key's place, whatever its state, or NULL. */
static ALWAYS_INLINE struct key_record *key_locate(struct arena *arena, uint32_t key)
{
	uint32_t index = key_index(arena, key);

	return likely(index < load_acquire(&arena->header->key_end)) ? arena_key(arena, index)
								     : NULL;
}

/* The part of the check that is the same in every phase. */
static ALWAYS_INLINE enum key_verdict key_check_use(const struct key_record *record,
						    struct key_use use, struct ibv_sge range,
						    struct span *span)
{
	if (unlikely(record->pd != use.pd))
		return KEY_WRONG_PD;
	if (unlikely((record->access & use.access) != use.access))
		return KEY_NO_ACCESS;
	if (!(use.access & ACCESS_AS_LKEY) && unlikely(record->qpn && record->qpn != use.qpn))
		return KEY_WRONG_QP;

	uint64_t offset = range.addr - record->iova, length = record->length;

	if (unlikely(offset > length || range.length > length - offset))
		return KEY_OUT_OF_RANGE;
	*span = (struct span){ record->address + offset, range.length,
			       load_acquire(&record->extent) };
	return KEY_OK;
}

/* key_check() for a record that key_locate() has given. */
static ALWAYS_INLINE enum key_verdict key_check_record(const struct key_record *record,
						       struct key_use use, struct ibv_sge range,
						       struct span *span)
{
	if (unlikely(!record || load_acquire(&record->state) != key_state(range.lkey, KEY_VALID)))
		return KEY_UNKNOWN;
	return key_check_use(record, use, range, span);
}

/* Checks `range`, whose `lkey` may be an rkey, and translates it to the owner's address. */
static ALWAYS_INLINE enum key_verdict key_check(struct arena *arena, struct key_use use,
						struct ibv_sge range, struct span *span)
{
	return key_check_record(key_locate(arena, range.lkey), use, range, span);
}

enum key_verdict key_resolve_rare(struct arena *arena, struct key_use use, struct ibv_sge range,
				  struct span *span);

/* key_check() for a caller that can take any span: see span_is_indirect() and EXTENT_UNPINNED. */
static ALWAYS_INLINE enum key_verdict key_resolve(struct arena *arena, struct key_use use,
						  struct ibv_sge range, struct span *span)
{
	enum key_verdict verdict = key_check(arena, use, range, span);

	return likely(verdict != KEY_UNKNOWN) ? verdict : key_resolve_rare(arena, use, range, span);
}

/* Whether a span of a special key has memory that the program has unmapped since. */
bool key_has_lost(const struct arena *arena, const struct key_record *record, struct span span);

/* The key's record if it is valid or special, else NULL. */
struct key_record *key_find(struct arena *arena, uint32_t key);

/* Looks among the members that share a context with the arena's owner. The caller puts the peer. */
struct peer *key_find_in_sharers(struct arena *arena, uint32_t key);

/* Makes an open key free, for any process. Returns false if the visit was cancelled. */
bool key_revoke(const struct guard *guard, struct key_record *record, uint32_t key);

/* Records why key_resolve() refused. `role` says whose key it is. */
void key_explain(struct arena *arena, enum key_verdict verdict, struct key_use use,
		 struct ibv_sge range, const char *role);

/* Notes that this process has deregistered a region of the arena's owner. */
void key_note_end(struct arena *arena, uint32_t key);

/* Explains, and returns true, if the key is known to have been deregistered. */
bool key_explain_end(struct arena *arena, uint32_t key, const char *role);

/* The rest is about the adapter's own keys, and needs key_lock(). */
void key_lock(struct hca *hca);
void key_unlock(struct hca *hca);

/* Gives `owner` a free key. Returns its record, which is not valid yet, or NULL. */
struct key_record *key_create(struct hca *hca, void *owner, enum key_kind kind, uint32_t *key);
void key_destroy(struct hca *hca, uint32_t key);

/* Returns the region or window in the key's place if it is of that kind, whatever its tag. */
void *key_owner(struct hca *hca, uint32_t key, enum key_kind kind);

/*
 * These two take the lock themselves. They list an object that gives no access, with the kind, PD,
 * device, address and length of `facts`. key_list() returns its key, or 0.
 */
uint32_t key_list(struct hca *hca, void *owner, const struct key_record *facts);
void key_unlist(struct hca *hca, uint32_t key);
