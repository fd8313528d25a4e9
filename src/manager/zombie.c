#include "manager/zombie.h"

#include <linux/futex.h>

static bool counts_as_kin(const struct roster_entry *entry, const struct roster_entry *other)
{
	uint32_t slot = member_slot(other->id);

	return entry->arena.header->kin[slot / 64] >> slot % 64 & 1;
}

bool estate_is_wanted(const struct roster *roster, const struct roster_entry *entry)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		const struct roster_entry *other = roster->entries[slot];

		if (other && other != entry && !other->is_estate && counts_as_kin(entry, other) &&
		    counts_as_kin(other, entry))
			return true;
	}
	return false;
}

static bool is_mapped(const struct arena_header *header, const struct key_record *key)
{
	const struct extent_record *extent = &header->extents[key->extent % MAX_EXTENTS];

	return key->extent && extent->id == key->extent && key->address >= extent->start &&
	       key->address + key->length <= extent->end;
}

/* Memory that was reached by its address has gone with the process. */
static void mark_lost_keys(struct arena *arena)
{
	for (uint32_t i = 0; i < min_u64(arena->header->key_end, ARENA_MAX_KEYS); i++) {
		struct key_record *key = arena_key(arena, i);

		if (key && key->extent < EXTENT_ID_END && !is_mapped(arena->header, key))
			key->marks |= KEY_IS_LOST;
	}
}

void estate_open(struct fabric *fabric, struct roster_entry *entry)
{
	struct member *member = &fabric->members[member_slot(entry->id)];
	struct arena_header *header = entry->arena.header;

	entry->is_estate = true;
	mark_lost_keys(&entry->arena);
	for (uint32_t i = 0; i < min_u64(header->qp_end, ARENA_MAX_QPS); i++)
		if (arena_qp(&entry->arena, i))
			arena_qp(&entry->arena, i)->qpn = 0;
	header->frozen_end = 0;
	header->grant += grant_is_on(header->grant);
	member->own_pid = 0;
	member->pid_namespace = 0;
	store_release(&member->presence, (uint64_t)entry->id << 32 | FUTEX_TID_MASK);
}
