/* Opening and closing a device, and what the adapter calls in this front end. */
#pragma once

#include "front/verbs/verbs.h"

extern const struct front_end verbs_front_end;

/*
 * These two need the adapter lock. The first takes over the `cmd_fd` of a context that is imported,
 * which is otherwise -1.
 */
int context_open(struct ibv_device *ibv_device, uint32_t device, int imported_fd,
		 struct context_handle **result);

/* After a member has left: ends the contexts that were closed while it shared them. */
void contexts_sweep(void);
