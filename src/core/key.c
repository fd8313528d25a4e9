#include "core/key.h"

#include "base/os.h"
#include "base/table.h"
#include "shm/explain.h"
#include "shm/session.h"

#include <inttypes.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct table owners;

COLD void key_explain(struct arena *arena, enum key_verdict verdict, struct key_use use,
		      struct ibv_sge range, const char *role)
{
	const struct key_record *record = key_locate(arena, range.lkey);

	if (verdict == KEY_UNKNOWN || !record)
		explain("%s %#x is not a valid key", role, range.lkey);
	else if (verdict == KEY_WRONG_PD)
		explain("%s %#x is of PD %u, not of the queue's PD %u", role, range.lkey,
			record->pd, use.pd);
	else if (verdict == KEY_WRONG_QP)
		explain("%s %#x is a window bound to QP %#x, not to QP %#x", role, range.lkey,
			record->qpn, use.qpn);
	else if (verdict == KEY_NO_ACCESS && use.access & ~record->access & ACCESS_AS_LKEY)
		explain("%s %#x is a window's, and has no local use", role, range.lkey);
	else if (verdict == KEY_NO_ACCESS)
		explain("%s %#x has access flags %#x, without %#x", role, range.lkey,
			record->access & ~ACCESS_AS_LKEY, use.access & ~record->access);
	else
		explain("%s %#x covers %" PRIu64 " bytes at %#" PRIx64 ", not %u at %#" PRIx64,
			role, range.lkey, record->length, record->iova, range.length, range.addr);
}

void key_lock(void)
{
	pthread_mutex_lock(&mutex);
}

void key_unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

/* Undoes key_index(). The two top bits, 0 and 1, keep every key apart from 0 and from all ones. */
static uint32_t key_for(uint32_t index, uint8_t tag)
{
	struct key_cipher cipher = session.arena.key_cipher;
	uint32_t inverse = cipher.factor;

	/* Newton's method: each step doubles the bits that are right. */
	while (inverse * cipher.factor != 1)
		inverse *= 2 - inverse * cipher.factor;

	uint32_t place = index * inverse & KEY_PLACE_MASK;

	place = ((place ^ place >> KEY_PLACE_BITS / 2) * inverse ^ cipher.salt) & KEY_PLACE_MASK;
	return (1U << KEY_PLACE_BITS | place) << KEY_TAG_BITS | tag;
}

struct key_record *key_create(void *owner, enum key_kind kind, uint32_t *key)
{
	struct arena_header *header = session.arena.header;
	int index = table_add(&owners, owner, ARENA_MAX_KEYS);

	if (index < 0)
		return NULL;

	struct key_record *record = arena_key(&session.arena, (uint32_t)index);

	/* A place's tag goes on by a secret odd step, so an old key is long in coming back. */
	uint32_t last = (uint32_t)load_relaxed(&record->state);

	if (!last)
		record->tag_step = (uint8_t)os_random() | 1;
	*key = key_for((uint32_t)index, (uint8_t)(last ? last + record->tag_step : os_random()));
	record->kind = (uint8_t)kind;
	store_release(&record->state, key_state(*key, KEY_FREE));
	mark_raise(&header->key_end, (uint32_t)index + 1);
	return record;
}

void key_destroy(uint32_t key)
{
	struct key_record *record = key_locate(&session.arena, key);

	store_release(&record->state, key_state((uint32_t)load_relaxed(&record->state), KEY_FREE));
	table_remove(&owners, key_index(&session.arena, key));
}

void *key_owner(uint32_t key, enum key_kind kind)
{
	const struct key_record *record = key_locate(&session.arena, key);

	if (!record || record->kind != kind)
		return NULL;
	return table_get(&owners, key_index(&session.arena, key));
}

void key_forget(void)
{
	table_fini(&owners);
	pthread_mutex_init(&mutex, NULL);
}
