/*
 * The adapters as one process has them: the lock for control verbs, and what all objects share.
 *
 * Locks are taken in this order: the adapter lock; those of base/lock.h by rank; then the small
 * mutexes that modules keep to themselves.
 */
#pragma once

#include "base/list.h"
#include "shm/session.h"

struct context;

/* The part of every verbs object that its context keeps track of. */
struct object {
	uint32_t epoch;
	enum resource kind;
	struct context *context;
	struct list node;
	uint32_t users;	       /* objects that depend on this one */
	uint32_t async_handed; /* asynchronous events that the program has been given */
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
int object_init(struct object *object, struct context *context, enum resource kind);
void object_fini(struct object *object);

/* An object from before a fork is the parent's: the child may free its handle, but not use it. */
static ALWAYS_INLINE bool object_is_inherited(const struct object *object)
{
	return unlikely(object->epoch != session.epoch);
}

/* Returns 0, or -EIO if the object is inherited or the fabric has gone. */
int object_check(const struct object *object);

/* Returns 0, or -EBUSY if other objects depend on this one. */
int object_check_unused(const struct object *object);

static inline const struct limits *adapter_limits(void)
{
	return &session.fabric->limits;
}
