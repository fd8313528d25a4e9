/* Checks, faults and captures, as the adapter and its progress thread call them. */
#pragma once

#include "hca/hca.h"

extern const struct debug_ops diag_ops;

/* In the progress thread, with the adapter lock. Returns when it must be called again. */
uint64_t diag_serve(struct hca *hca);

/*
 * In the child of a fork. The checks watch the whole process, and so their state is not an
 * adapter's.
 */
void diag_forget(void);
