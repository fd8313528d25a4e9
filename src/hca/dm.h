/* Device memory: pages of a file of the library's, which peers can always map. */
#pragma once

#include "hca/mr.h"

struct dm {
	struct object object;
	char *memory; /* NULL if it is imported */
	uint64_t length, offset;
	uint32_t handle;
};

/* These need the adapter lock. */
int dm_init(struct dm *dm, struct context *context, const struct ibv_alloc_dm_attr *attr);
int dm_init_imported(struct dm *dm, struct context *context, uint32_t handle);
int dm_register(struct mr *mr, struct pd *pd, struct dm *dm, uint64_t offset, size_t length,
		uint32_t access);
/* It leaves imported memory to its owner; sharing_revoke() destroys that. */
void dm_fini(struct dm *dm);

/* With the adapter lock: maps its start once more. Returns the address or a negative errno. */
long dm_map(const struct dm *dm, size_t length);

int dm_copy(struct dm *dm, uint64_t offset, void *buffer, size_t length, bool write);
