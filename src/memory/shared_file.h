/* Finds the file behind a shared mapping, so that peers can map the same pages. */
#pragma once

#include "base/vma.h"

/*
 * Returns an O_PATH descriptor if the file is in memory and backs the mapping up to `end`, else
 * -ENOENT if there is no way to open it, or -ENOTSUP.
 */
int shared_file_find(const struct vma *vma, uint64_t start, uint64_t end);
