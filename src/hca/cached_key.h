/*
 * A cached key is the outcome of a key's check, which a route keeps for its next request. A region
 * is closed, and its pages are moved, only with visit_quiesce(). So the cached key holds for as
 * long as the owner's count of those is the same.
 */
#pragma once

#include "hca/key.h"

/* All zeros holds for no range. */
struct cached_key {
	uint64_t start, length; /* as requests name the memory */
	uint64_t delta;		/* from there to where it is mapped here */
	uint64_t quiesces;
	uint32_t key;
};

/* On a visit. The range is not empty. */
static ALWAYS_INLINE bool cached_key_holds(const struct cached_key *cached_key,
					   const struct member *owner, struct ibv_sge range)
{
	uint64_t offset = range.addr - cached_key->start;

	return likely(cached_key->key == range.lkey) &&
	       likely(cached_key->quiesces == load_acquire(&owner->quiesces)) &&
	       likely(offset < cached_key->length) &&
	       likely(range.length <= cached_key->length - offset);
}

/*
 * On a visit. These return whether the range passes its check, and can be reached without the
 * kernel.
 */
bool cached_key_renew_own(struct session *session, struct cached_key *cached_key,
			  struct key_use use, struct ibv_sge range);
bool cached_key_renew(struct cached_key *cached_key, const struct visit *visit, struct peer *peer,
		      struct key_use use, struct ibv_sge range);
