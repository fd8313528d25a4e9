/* Memory regions. Callers hold the adapter lock. */
#pragma once

#include "core/pd.h"
#include "memory/pages.h"

struct mr {
	struct ibv_mr ibv;
	struct object object;
	struct key_record *record;
	uint32_t key; /* the program may write to the copies in `ibv` */
	struct pages_claim pages;
	struct list windows; /* those last bound to it; under key_lock() */
};

static inline struct mr *to_mr(struct ibv_mr *mr)
{
	return container_of(mr, struct mr, ibv);
}

int mr_create(struct pd *pd, void *address, size_t length, uint64_t iova, uint32_t access,
	      struct mr **result);

/* On success no peer touches the memory any more, and every receive into it is in place. */
int mr_destroy(struct mr *mr);
