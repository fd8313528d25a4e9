#include "manager/zombie.h"

#include <linux/futex.h>

static bool counts_as_sharer(const struct member_entry *entry, const struct member_entry *other)
{
	return bit_is_set(entry->arena.header->sharers, member_slot(other->id));
}

bool zombie_is_wanted(const struct members *members, const struct member_entry *entry)
{
	for (uint32_t slot = 0; slot < MAX_MEMBERS; slot++) {
		const struct member_entry *other = members->entries[slot];

		if (other && other != entry && !other->is_zombie &&
		    counts_as_sharer(entry, other) && counts_as_sharer(other, entry))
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

void zombie_open(struct fabric *fabric, struct member_entry *entry)
{
	struct member *member = &fabric->members[member_slot(entry->id)];
	struct arena_header *header = entry->arena.header;

	entry->is_zombie = true;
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
