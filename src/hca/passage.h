/* One access on its way through a special key, and its last step into memory. */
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
	uint64_t period;		     /* of its layout */

	/* For signature.c: goes on through a list of `count` ranges, from `offset`. */
	int (*pass_ranges)(struct passage passage, const struct layout_entry *ranges,
			   uint32_t count, uint64_t offset, uint32_t length, void *buffer);
};

/* These return what the functions of mem/reach.h do. */
int passage_out_of_reach(void);
/* For a span that is not indirect. */
int passage_to_memory(struct passage passage, struct span span, void *buffer);
/* For an indirect span, whose key is one run of its owner's memory, or is a guest's. */
int passage_to_region(struct passage passage, const struct key_record *record, struct span span,
		      void *buffer);
