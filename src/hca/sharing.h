/*
 * Contexts that several processes share. An object stays with the process that made it. Its handle
 * is its key, by which the others find it. Callers hold the adapter lock.
 */
#pragma once

#include "hca/context.h"
#include "hca/key.h"

/* Makes a context's command descriptor, which says whose it is. Returns it, or a negative errno. */
int sharing_make_descriptor(struct session *session, uint32_t device);

/* Joins the process that `cmd_fd` is of, and gives its device. */
int sharing_join(struct session *session, int cmd_fd, uint32_t *device);

/* This process or one of its sharers, which the caller puts; or NULL. */
struct peer *sharing_find_owner(struct session *session, uint32_t handle);

/* Gives a copy of the record of an object of this process or its sharers. */
int sharing_find(struct context *context, uint32_t handle, enum key_kind kind,
		 struct key_record *found);

/* Destroys an object through an imported handle: nobody can use or import it afterwards. */
void sharing_revoke(struct session *session, uint32_t handle);

/* Whether a living process shares any context with this one; and the context of that descriptor. */
bool sharing_has_sharers(struct session *session);
bool sharing_is_imported(struct session *session, int cmd_fd);
