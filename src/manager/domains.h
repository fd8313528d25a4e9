/* XRC domains: which file stands for which, and who has it open. */
#pragma once

#include "util/list.h"

struct domains {
	struct list holds;
	uint32_t last_id;
};

/* `*fd` is the domain's file, which this takes over, or -1. Returns 0 or a negative errno. */
int domains_open(struct domains *domains, uint32_t member_id, uint32_t device, int *fd, int flags,
		 uint32_t *id);

/* Ends one of the member's holds on a domain, or all that it has if `id` is 0. */
void domains_close(struct domains *domains, uint32_t member_id, uint32_t id);
