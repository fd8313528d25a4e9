/* The way into a verb, and the way out. */
#pragma once

#include "abi/verb.h"
#include "hca/context.h"

/*
 * While debugging(): returns 0, or the negative errno that a check or a fault ends the call with.
 */
int calls_enter(enum verb verb, const struct object *object);

/* The same without an object. `device` may be ANY_DEVICE. */
int calls_enter_device(struct session *session, enum verb verb, int32_t device, uint32_t qpn);

/* While debugging(), after either, whatever it has returned. */
void calls_leave(struct session *session, enum verb verb, int result);

/* Tells of it. `object` may be NULL. */
COLD void calls_refuse(struct session *session, enum verb verb, const struct object *object,
		       int error);
