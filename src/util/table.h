/*
 * A bounded map from small numbers to objects, which hands the numbers out. A freed number waits
 * behind others before it is used again, so a stale one seldom names a new object.
 *
 * Callers serialise changes. table_get() needs no lock.
 */
#pragma once

#include "util/util.h"

#define TABLE_BLOCK 1024
#define TABLE_BLOCKS 2048
#define TABLE_CAPACITY ((uint32_t)(TABLE_BLOCK * TABLE_BLOCKS))

struct table_block {
	_Atomic(void *) objects[TABLE_BLOCK];
	uint32_t next_free[TABLE_BLOCK];
};

/* All zeros is an empty table. */
struct table {
	_Atomic uint32_t end; /* one past the highest number ever used */
	uint32_t free_count, free_first, free_last;
	struct table_block *blocks[TABLE_BLOCKS];
};

/* Returns a number below `limit`, or -ENOMEM. */
int table_add(struct table *table, void *object, uint32_t limit);

/* Sets a whole block of numbers aside for table_put(). Returns its first, or -ENOMEM. */
int table_reserve_block(struct table *table, uint32_t limit);
int table_put(struct table *table, uint32_t id, void *object);

void table_remove(struct table *table, uint32_t id);
void table_fini(struct table *table);

static inline void *table_get(const struct table *table, uint32_t id)
{
	if (unlikely(id >= load_acquire(&table->end)))
		return NULL;
	return load_acquire(&table->blocks[id / TABLE_BLOCK]->objects[id % TABLE_BLOCK]);
}

/* Returns the first object at or after `*id` and steps past it, or NULL at the end. */
void *table_next(const struct table *table, uint32_t *id);

#define table_for_each(type, item, table)                                           \
	for (uint32_t item##_id = 0, item##_once = 1; item##_once; item##_once = 0) \
		for (type * item; (item = table_next(table, &item##_id));)
