/*
 * The pages that a region has lost while it has kept others. They are marked in a sparse part of
 * its owner's arena, with a byte for each 4 KiB. A map is named by where the byte for address 0
 * would be, and 0 is none.
 */
#pragma once

#include "ipc/arena.h"
#include "util/range_set.h"

/* These two need claims_lock(). The first returns false if there is no memory for the map. */
bool holes_add(uint64_t *map, struct range region, struct range hole);
void holes_free(uint64_t map, struct range region);

/* For any process. */
bool holes_meet(const struct arena *arena, uint64_t map, struct range range);
