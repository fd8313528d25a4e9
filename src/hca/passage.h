/* What indirect.c and signature.c hand to each other. */
#pragma once

#include "hca/match.h"

/* One access, of which the visit is to `peer`. */
struct passage {
	struct visit *visit;
	struct peer *peer;
	bool write;
	uint32_t pd, depth;		     /* for indirect.c */
	const struct atomic_request *atomic; /* if it is one; the buffer then gets the original */
	const struct key_record *layout_key; /* for indirect.c */

	/* For signature.c: goes on through a list of `count` ranges, from `offset`. */
	int (*pass_ranges)(struct passage passage, const struct layout_entry *ranges,
			   uint32_t count, uint64_t offset, uint32_t length, void *buffer);
};
