/* The guest's physical memory, which its server has mapped. */
#pragma once

#include "pci/state.h"

/* Takes over the map's extent. Returns 0, -EEXIST for one that overlaps another, or -ENOSPC. */
int memory_map(struct function *function, const struct dma_map *map);

/*
 * Closes one map that lies within the range, and returns once nothing touches its memory. Returns
 * false if there is none.
 */
bool memory_unmap(struct function *function, struct range range, struct dma_map *closed);

/* Where so many bytes are mapped, or NULL unless one map has them all. */
uint8_t *memory_at(const struct function *function, uint64_t physical, uint32_t length);
