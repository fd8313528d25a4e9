/* Device memory: pages of a file of the library's, which peers can always map. */
#pragma once

#include "hca/mr.h"

struct dm {
	struct ibv_dm ibv;
	struct object object;
	char *memory; /* NULL if it is imported */
	uint64_t length, offset;
};

static inline struct dm *to_dm(struct ibv_dm *dm)
{
	return container_of(dm, struct dm, ibv);
}

/* These need the adapter lock. */
int dm_create(struct context *context, const struct ibv_alloc_dm_attr *attr, struct dm **result);
int dm_import(struct context *context, uint32_t handle, struct dm **result);
int dm_register(struct pd *pd, struct dm *dm, uint64_t offset, size_t length, uint32_t access,
		struct mr **result);
int dm_destroy(struct dm *dm);
void dm_unimport(struct dm *dm);

int dm_copy(struct dm *dm, uint64_t offset, void *buffer, size_t length, bool write);

/* In the child of a fork. */
void dm_forget(void);
