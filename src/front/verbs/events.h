/* Asynchronous events, from the adapter to ibv_get_async_event. */
#pragma once

#include "front/verbs/handles.h"

/* For a new context, or one that the child of a fork takes over. */
void events_init(struct context_handle *handle);
void events_fini(struct context_handle *handle);

/* The front end's `raise`. */
void events_raise(struct context *context, struct object *object, enum ibv_event_type type,
		  uint32_t port);

/* As in Linux, a wait for an event then gives -EIO once none is left. */
void events_end(struct context_handle *handle);

/* Drops an object's queued events. After that, its `handed_events` stays as it is. */
void events_purge(struct object *object);

/* For an object of any kind, of whose events the program has taken some. Only the second waits. */
int32_t events_unacknowledged(const struct object *object);
void events_await_acknowledgement(const struct object *object);
