/* RLIMIT_MEMLOCK, as Linux applies it to the pages of regions. Callers hold the adapter lock. */
#pragma once

#include "util/util.h"

/*
 * Returns how many bytes it has counted, which is 0 without --memlock or --check. Under --memlock
 * it returns -ENOMEM instead if they are too many.
 */
int64_t memlock_charge(uint64_t address, uint64_t length, uint32_t access);
void memlock_refund(uint64_t bytes);

/* For a process that has no region yet. */
void memlock_reset(void);
