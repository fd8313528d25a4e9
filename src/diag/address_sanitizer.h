/* Has a program's AddressSanitizer report a transfer. Without one, these do nothing. */
#pragma once

#include "abi/watched.h"
#include "util/range_set.h"

/* Returns whether there is one. `before_free` is then called for each block. */
bool address_sanitizer_start(void (*before_free)(const void *block, size_t size));

bool address_sanitizer_doubts(struct range region);

/*
 * Does not return after a mistake, unless the program has asked its sanitizer to go on. For an
 * access that is past, gives the heap block that it was in, or an empty range.
 */
struct range address_sanitizer_judge(const struct access *access, bool is_now);
