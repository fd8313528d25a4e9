/*
 * Access through the keys that are not one run of the owner's memory: the null region, an indirect
 * key with or without a signature, a key of another process that shares the context, and one of our
 * own whose memory the program has protected.
 *
 * The functions take any span that key_resolve() gave, and return what those of mem/reach.h do.
 */
#pragma once

#include "hca/passage.h"

int indirect_pass(struct passage passage, struct span span, void *buffer);

/* For this process's own spans. It makes a visit aside, and never returns -EINTR or -EBUSY. */
int indirect_pass_own(struct session *session, struct span span, void *buffer, bool write,
		      const struct atomic_request *atomic);

/* match_copy_in() and request_copy_out(), for a list of any spans. */
bool indirect_copy_in(struct session *session, const struct scatter_list *list,
		      const uint8_t *from);
bool indirect_copy_out(struct session *session, const struct scatter_list *list, uint8_t *to);
