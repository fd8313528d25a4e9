/*
 * The manager's side of injected faults: their times, their links, and the runs that they are for.
 */
#pragma once

#include "manager/service.h"

/* Returns 0 or a negative errno. */
int injector_add(struct service *service, const struct injection *terms, uint64_t now_ns);

/* A request of `party` has struck the act in that place. */
int injector_trigger(struct service *service, uint32_t place, const struct party *party,
		     uint64_t now_ns);

/* Acts on what is due, and returns the next deadline or NEVER. */
uint64_t injector_advance(struct service *service, uint64_t now_ns);

/* Returns the ID of a new run that has one holder, or 0. Its faults end with its last. */
uint32_t injector_begin_run(struct service *service);
void injector_hold_run(struct service *service, uint32_t run);
void injector_release_run(struct service *service, uint32_t run);
