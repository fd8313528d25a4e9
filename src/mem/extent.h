/*
 * Extents: the parts of a file that peers map to reach this process's pages. The file is its arena,
 * or one of the program's. Regions that lie close together share one. Callers hold claims_lock().
 */
#pragma once

#include "util/vma.h"

/* Both return an ID with a reference, or 0 if the process has as many as it can. */
uint32_t extent_of_moved(struct range range);
uint32_t extent_of_file(const struct vma *vma, int fd);

/* The last reference may go only when no visit can use the extent. `id` may be 0. */
void extent_put(uint32_t id);

/* For a process that has a new arena. */
void extent_reset(void);
