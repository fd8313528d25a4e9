/*
 * Tells whether the kernel may hold pages of this process's for somebody else. It would go on using
 * a page that we had replaced, and it does not say which pages it holds.
 */
#pragma once

#include "util/util.h"

/* May be called during a stop. `moved_bytes` are in the arena now. Callers serialise. */
bool holds_may_exist(uint64_t moved_bytes);
