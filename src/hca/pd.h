/* Protection, parent and thread domains. Callers hold the adapter lock. */
#pragma once

#include "hca/context.h"

/* It is only a number, so the child of a fork can go on using its parent's, as librdmacm does. */
struct pd {
	struct object object;
	uint32_t handle; /* which a PD shares with its parent domains */
	bool is_imported;

	/* Only in a parent domain. A thread domain is a bare object. */
	struct pd *base;
	struct object *td;
	bool has_allocator; /* see struct front_end */
};

int pd_init(struct pd *pd, struct context *context);
/* `td` may be NULL. */
int pd_init_parent(struct pd *pd, struct context *context, struct pd *base, struct object *td);
int pd_init_imported(struct pd *pd, struct context *context, uint32_t handle);

/* It leaves an imported domain to its owner; sharing_revoke() destroys that. */
void pd_fini(struct pd *pd);

/*
 * Prepares a queue's lock. In a thread domain, the thread that uses it takes it without a locked
 * instruction. `pd` may be NULL.
 */
void pd_init_lock(const struct pd *pd, struct lock *lock);

/* The `resource_type` that a parent domain's allocator gets. */
enum pd_buffer_kind { PD_BUFFER_SEND_QUEUE = 1, PD_BUFFER_CQ };

/* A queue's private memory, from the allocator of a parent domain if it has one. */
struct pd_buffer {
	void *memory;
	struct pd *allocator;
	enum pd_buffer_kind kind;
};

/* `pd` may be NULL. The result's `memory` is NULL on failure. */
struct pd_buffer pd_buffer_alloc(struct pd *pd, enum pd_buffer_kind kind, size_t size);
void pd_buffer_free(struct pd_buffer buffer);
