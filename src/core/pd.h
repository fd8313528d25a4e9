/* Protection domains. Callers hold the adapter lock. */
#pragma once

#include "core/context.h"

/* It is only a number, so the child of a fork can go on using its parent's, as librdmacm does. */
struct pd {
	struct ibv_pd ibv;
	struct object object;
};

static inline struct pd *to_pd(struct ibv_pd *pd)
{
	return container_of(pd, struct pd, ibv);
}

int pd_create(struct context *context, struct pd **result);
int pd_destroy(struct pd *pd);
