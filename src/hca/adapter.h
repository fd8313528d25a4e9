/*
 * The adapters as one process has them: the lock for control verbs, and what all objects share.
 *
 * Locks are taken in this order: the adapter lock; those of util/lock.h by rank; then the small
 * mutexes that modules keep to themselves.
 */
#pragma once

#include "ipc/explain.h"
#include "ipc/session.h"
#include "util/list.h"
#include "util/os.h"

struct context;
struct stack;

/* Beside those of enum resource. No limit counts them, and they are in no list of `objects`. */
#define OBJECT_CONTEXT RESOURCE_KINDS
#define OBJECT_CHANNEL (RESOURCE_KINDS + 1)

/* The part of every verbs object that its context keeps track of. */
struct object {
	uint32_t epoch;
	unsigned kind;
	struct context *context;
	struct list node;
	uint32_t share;		  /* of the device's limit */
	uint32_t users;		  /* objects that depend on this one */
	uint32_t *shown_users;	  /* where other processes see that, or NULL */
	struct list async_queued; /* under its context's `events_mutex` */
	uint32_t async_handed;	  /* asynchronous events that the program has been given */
	const struct stack *made_at, *ended_at; /* only with --check */
};

/*
 * Held by every verb that creates, changes or destroys, and by the progress thread at work.
 * The holder cannot be cancelled.
 */
void adapter_lock(void);
bool adapter_trylock(void);
void adapter_unlock(void);

/* Joins the fabric and starts the progress thread, once. Returns 0 or a negative errno. */
int adapter_start(void);

/* Counts a new object against the device's limit. Returns 0, -ENOMEM, or -EIO without a fabric. */
int object_init_sized(struct object *object, struct context *context, enum resource kind,
		      uint32_t share);

static inline int object_init(struct object *object, struct context *context, enum resource kind)
{
	return object_init_sized(object, context, kind, 1);
}

/* Allocates a zeroed structure whose object is at `offset`. NULL, with errno set, on failure. */
void *object_create(struct context *context, enum resource kind, size_t size, size_t offset);
void object_fini(struct object *object);

/* For an object that object_init() does not count. `context` may be NULL. */
void object_describe(struct object *object, struct context *context, unsigned kind);

/* Frees what the program has had a pointer to, unless --check keeps it. `object` may be NULL. */
void object_free(void *whole, struct object *object);

/* An object from before a fork is the parent's: the child may free its handle, but not use it. */
static ALWAYS_INLINE bool object_is_inherited(const struct object *object)
{
	return unlikely(object->epoch != session.epoch);
}

static inline void object_count_users(struct object *object, int change)
{
	object->users += (uint32_t)change;
	if (object->shown_users && !object_is_inherited(object))
		*object->shown_users = object->users;
}

static inline bool object_belongs(const struct object *object, const struct context *context)
{
	return object->context == context && !object_is_inherited(object);
}

/* Returns 0, or -EIO if the object is inherited, or its device or the fabric has gone. */
int object_check(const struct object *object);

/* The first half of that, which needs no lock. */
static inline int object_check_own(const struct object *object)
{
	return object_is_inherited(object) ? object_check(object) : 0;
}

/* Returns 0, or -EBUSY if other objects depend on this one. */
int object_check_unused(const struct object *object);

static inline const struct limits *adapter_limits(void)
{
	return &session.fabric->settings.limits;
}
