/* DEVX's event channels, which give a program the entries of the firmware's event queues. */
#pragma once

#include "front/uverbs/call.h"
#include "mlx5/eqe.h"

/* These two need no lock. `source` is NULL for an event of the context. */
void devx_events_post(const struct context *context, const struct fw_object *source,
		      const struct eqe *eqe);
/* Waits as read() does. Returns the length, or a negative errno. */
ssize_t devx_events_read(struct uobject *channel, void *buffer, size_t size);

/* For any object, before it is freed. */
void devx_events_forget(struct uobject *object);
/* In the child of a fork. */
void devx_events_forget_lock(void);
