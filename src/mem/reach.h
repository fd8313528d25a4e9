/*
 * Reads and writes a peer's memory on a visit, by the best way that each page allows.
 *
 * The functions return 0, or -EINTR if the visit was cancelled, -EBUSY if the pages are on the
 * move, -ESRCH if the peer has gone, or -EFAULT if there is no way to the memory.
 */
#pragma once

#include "mem/span.h"

/* The span is not empty. A write's tail lands after the rest. */
int reach_write(struct visit *visit, struct peer *peer, struct span span, const void *from);
int reach_read(struct visit *visit, struct peer *peer, struct span span, void *to);

/* A failed atomic has changed nothing. */
int reach_atomic(struct visit *visit, struct peer *peer, struct span span,
		 const struct atomic_request *request, uint64_t *original);
/* The same for a span that is mapped there. The caller has the lock of its word. */
int reach_atomic_mapped(const struct visit *visit, char *mapped, struct span span,
			const struct atomic_request *request, uint64_t *original);
