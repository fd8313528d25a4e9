/* What a program can map of its device. An offset's page number has one of these, and an index. */
#pragma once

#include "front/uverbs/call.h"

#define MAPPING_KIND_SHIFT 8
/* Beside enum mlx5_ib_mmap_cmd. */
#define MAPPING_OF_UAR 9

/* With uverbs_lock(). Takes mmap's arguments, and returns its address or a negative errno. */
long mappings_map(struct ufile *file, const long *arguments);
