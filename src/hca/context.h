/* An open device, and its asynchronous events. */
#pragma once

#include "hca/adapter.h"

struct context {
	/* Newer releases of libibverbs put further verbs in front, and must find none there. */
	void *later_verbs[64];
	struct verbs_context verbs;
	const struct softhcadv_ops *extensions; /* where <softhca/dv.h> looks */
	struct object object;
	uint32_t device;
	uint32_t key;
	bool is_internal;
	bool lingers; /* the program has closed it */
	bool is_dead; /* by a fault; its objects can only be destroyed */
	_Atomic bool has_ended;
	struct list node, channels;
	uint32_t changes[MAX_PORTS][PORT_CHANGES]; /* as last reported */
	struct list objects[RESOURCE_KINDS];
	pthread_mutex_t events_mutex;
	struct list events;
};

static inline struct context *to_context(struct ibv_context *context)
{
	return container_of(context, struct context, verbs.context);
}

static inline struct device *context_device(const struct context *context)
{
	return &session.fabric->devices[context->device];
}

/* These need the adapter lock. A context to be closed has no objects left. */
/* Takes over the `cmd_fd` of a context that is imported, which is otherwise -1. */
int context_open(struct ibv_device *ibv_device, uint32_t device, int cmd_fd,
		 struct context **result);

/* The device's context for the library's own objects, which no limit counts. NULL without memory.
 */
struct context *context_internal(uint32_t device);
/* Closes its descriptors, and leaves the rest to context_close(). */
void context_linger(struct context *context);
void context_close(struct context *context);

/* Makes the context ready for use, in the child of a fork too. Returns 0 or a negative errno. */
int context_enter(struct context *context);
struct list *context_list(void);

/* For a device that has gone. As in Linux, a wait for an event gives -EIO once none is left. */
void context_end(struct context *context);
void context_report_port_changes(void);

/* Returns the port, or NULL if the device has none of that number. */
struct port *context_port(const struct context *context, uint32_t number);

/* `object` is what the event is about, or NULL for a device or a port. */
void context_raise(struct context *context, struct object *object, struct ibv_async_event event);

/* Drops an object's queued events. After that, its `async_handed` stays as it is. */
void context_purge_events(struct object *object);

/* Waits for an event. Returns 0 or a negative errno. */
int context_get_event(struct context *context, struct ibv_async_event *event);

/* In the child of a fork. */
void context_forget(void);
