/* Protection, parent and thread domains. Callers hold the adapter lock. */
#pragma once

#include "hca/context.h"
#include "util/lock.h"

struct td {
	struct ibv_td ibv;
	struct object object;
};

/* It is only a number, so the child of a fork can go on using its parent's, as librdmacm does. */
struct pd {
	struct ibv_pd ibv;
	struct object object;
	bool is_imported;
	struct ibv_parent_domain_init_attr parent; /* all zeros unless it is a parent domain */
};

static inline struct pd *to_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct pd, ibv);
}

int pd_create(struct context *context, struct pd **result);
int pd_create_parent(struct context *context, const struct ibv_parent_domain_init_attr *attr,
		     struct pd **result);
int pd_import(struct context *context, uint32_t handle, struct pd **result);
int pd_destroy(struct pd *pd);

/* Frees the handle, if nothing uses it. The domain stays, unless an importer has destroyed it. */
void pd_unimport(struct pd *pd);

int td_create(struct context *context, struct td **result);
int td_destroy(struct td *td);

/* Prepares a queue's lock. In a thread domain, the thread that uses it takes it without a locked
 * instruction. `pd` may be NULL. */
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
