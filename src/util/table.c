#include "util/table.h"

/* How many freed numbers wait before the oldest is used again. */
#define QUARANTINE 255

static uint32_t *next_free(struct table *table, uint32_t id)
{
	return &table->blocks[id / TABLE_BLOCK]->next_free[id % TABLE_BLOCK];
}

static void set(struct table *table, uint32_t id, void *object)
{
	store_release(&table->blocks[id / TABLE_BLOCK]->objects[id % TABLE_BLOCK], object);
}

int table_add(struct table *table, void *object, uint32_t limit)
{
	uint32_t id = load_relaxed(&table->end);
	bool can_grow = id < min_u64(limit, TABLE_CAPACITY);

	if (table->free_count > (can_grow ? QUARANTINE : 0)) {
		id = table->free_first;
		table->free_first = *next_free(table, id);
		table->free_count--;
		set(table, id, object);
		return (int)id;
	}
	if (!can_grow)
		return -ENOMEM;

	struct table_block **block = &table->blocks[id / TABLE_BLOCK];

	if (!*block)
		*block = calloc(1, sizeof(**block));
	if (!*block)
		return -ENOMEM;
	set(table, id, object);
	store_release(&table->end, id + 1);
	return (int)id;
}

int table_reserve_block(struct table *table, uint32_t limit)
{
	uint32_t end = load_relaxed(&table->end), first = (uint32_t)align_up(end, TABLE_BLOCK);

	if (first + TABLE_BLOCK > min_u64(limit, TABLE_CAPACITY))
		return -ENOMEM;

	struct table_block **block = &table->blocks[first / TABLE_BLOCK];

	if (!*block && !(*block = calloc(1, sizeof(**block))))
		return -ENOMEM;
	for (uint32_t id = end; id < first; id++)
		table_remove(table, id);
	for (uint32_t id = first; id < first + TABLE_BLOCK; id++)
		set(table, id, NULL);
	store_release(&table->end, first + TABLE_BLOCK);
	return (int)first;
}

int table_put(struct table *table, uint32_t id, void *object)
{
	set(table, id, object);
	return (int)id;
}

void table_remove(struct table *table, uint32_t id)
{
	set(table, id, NULL);
	if (table->free_count++)
		*next_free(table, table->free_last) = id;
	else
		table->free_first = id;
	table->free_last = id;
}

void table_fini(struct table *table)
{
	for (uint32_t i = 0; i < TABLE_BLOCKS; i++)
		free(table->blocks[i]);
	memset(table, 0, sizeof(*table));
}

void *table_next(const struct table *table, uint32_t *id)
{
	while (*id < load_acquire(&table->end)) {
		void *object = table_get(table, (*id)++);

		if (object)
			return object;
	}
	return NULL;
}
