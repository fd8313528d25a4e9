/*
 * Access through the keys that are not one run of the owner's memory: the null region, an indirect
 * key with or without a signature, a key of another process that shares the context, and one of our
 * own whose memory the program has protected.
 *
 * The functions take any span that key_resolve() gave, and return what those of mem/reach.h do.
 */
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
};

int indirect_pass(struct passage passage, struct span span, void *buffer);

/* For this process's own spans. It makes a visit aside, and never returns -EINTR or -EBUSY. */
int indirect_pass_own(struct span span, void *buffer, bool write,
		      const struct atomic_request *atomic);

/* match_copy_in() for a list of any spans. */
bool indirect_copy_in(const struct scatter_list *list, const uint8_t *from);

/* For signature.c: through a list of `count` ranges, from `offset`. */
int indirect_pass_ranges(struct passage passage, const struct layout_entry *ranges, uint32_t count,
			 uint64_t offset, uint32_t length, void *buffer);
