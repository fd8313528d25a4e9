/*
 * The calls of libmlx5's that a ConnectX never hears of. Going round them lets a thread that polls
 * do the adapter's work, as in the default model. A program that does without them loses only
 * speed.
 */
#pragma once

#include "front/uverbs/objects.h"

/* For libmlx5's import of that name, by which it gives a context its calls. */
void provider_set_ops(void *extended, const void *ops);

/* The same, for the one by which it ends a context that it has unmapped. */
void provider_end_context(void *extended);

/* For a CQ that is being made. */
void provider_follow_cq(struct uobject *object);
/* For a queue pair whose doorbell has been rung by a call that we have not gone round. */
void provider_follow_qp(const struct fw_object *qp);
