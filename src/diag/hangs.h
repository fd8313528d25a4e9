/*
 * Finds the waits that cannot end. The progress thread looks at the queues and the threads every
 * WATCH_MS, under --explain or while somebody asks. docs/internals/diagnostics.md has the rules.
 */
#pragma once

#include "hca/hca.h"

/* With the adapter lock. Answers an inquiry too. Returns when it must be called again. */
uint64_t hangs_serve(struct hca *hca);

/* The program has called rdma_connect, or rdma_listen. */
void hangs_note_cm(bool listens);

/* In the child of a fork. */
void hangs_forget(void);
