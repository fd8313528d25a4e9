/*
 * An open device, and what all objects on it share. Callers hold the adapter lock, unless told
 * otherwise.
 */
#pragma once

#include "hca/hca.h"

/* Beside those of enum resource. No limit counts them, and they are in no list of `objects`. */
#define OBJECT_CONTEXT RESOURCE_KINDS
#define OBJECT_CHANNEL (RESOURCE_KINDS + 1)

/*
 * An object's memory is its front end's. Each kind has an init function, which takes it zeroed and
 * returns 0 or a negative errno, and a fini function, for one that object_check_unused() has
 * passed.
 */
struct object {
	struct hca *hca;
	uint32_t epoch;
	unsigned kind;
	struct context *context;
	struct list node;
	uint32_t share;				/* of the device's limit */
	uint32_t users;				/* objects that depend on this one */
	uint32_t *shown_users;			/* where other processes see that, or NULL */
	const struct stack *made_at, *ended_at; /* only with --check */
	bool is_hidden; /* a part of another, of which the front end is told nothing */

	/* The front end's. */
	void *handle;
	struct list queued_events;
	uint32_t handed_events;
};

struct context {
	struct object object;
	struct session *session;
	uint32_t device;
	char device_name[sizeof(
		((struct device *)0)->name)]; /* which the child of a fork can still read */
	uint32_t key;
	bool is_dead; /* by a fault; its objects can only be destroyed */
	uint32_t changes[MAX_PORTS][PORT_CHANGES]; /* as last reported */
	struct list objects[RESOURCE_KINDS];
};

#define hca_for_each_context(each, hca) \
	list_for_each(struct context, each, &(hca)->contexts, object.node)

static inline struct device *context_device(const struct context *context)
{
	return &context->session->fabric->devices[context->device];
}

/*
 * In the child of a fork, it also makes an inherited context the child's own, without its objects.
 */
void context_init(struct context *context, struct hca *hca, uint32_t device);
/* It has no objects left. */
void context_fini(struct context *context);

/* The device's hidden context, for objects that no limit counts. NULL without memory. */
struct context *context_internal(struct hca *hca, uint32_t device);

/* Makes the context ready for use. Returns 0 or a negative errno. */
int context_enter(struct context *context);

void context_report_port_changes(struct hca *hca);

/* Returns the port, or NULL if the device has none of that number. */
struct port *context_port(const struct context *context, uint32_t number);

/* These two need no lock. An error is told with the thread's reason. `port` is 0 for the device. */
void context_raise_port(struct context *context, enum ibv_event_type type, uint32_t port);
void object_raise(struct object *object, enum ibv_event_type type);

/* Counts a new object against the device's limit. Returns 0, -ENOMEM, or -EIO without a fabric. */
int object_init_sized(struct object *object, struct context *context, enum resource kind,
		      uint32_t share);

static inline int object_init(struct object *object, struct context *context, enum resource kind)
{
	return object_init_sized(object, context, kind, 1);
}

/* Counts one of a hidden context after all. Returns 0 or -ENOMEM. */
int object_charge(struct object *object);

void object_fini(struct object *object);

/* For an object that object_init() does not count. */
void object_describe(struct object *object, struct context *context, unsigned kind);

/* An object from before a fork is the parent's: the child may free its memory, but not use it. */
static ALWAYS_INLINE bool object_is_inherited(const struct object *object)
{
	return unlikely(object->epoch != object->hca->session.epoch);
}

static inline void object_count_users(struct object *object, int change)
{
	assert(change >= 0 || object->users);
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
