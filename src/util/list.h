/* Intrusive circular lists. A node that is on no list points at itself. */
#pragma once

#include "util/util.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *node)
{
	node->next = node->prev = node;
}

static inline bool list_empty(const struct list *node)
{
	return node->next == node;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

/* The body may remove and free `item`, but no other node. */
#define list_for_each(type, item, head, field)                                          \
	for (type *item = container_of((head)->next, type, field), *item##_next = NULL; \
	     &item->field != (head) &&                                                  \
	     (item##_next = container_of(item->field.next, type, field), true);         \
	     item = item##_next)
