/*
 * A permit is the outcome of a key's check, which a route keeps for its next request. A region is
 * closed, and its pages are moved, only with visit_quiesce(). So the permit holds for as long as
 * the owner's count of those is the same.
 */
#pragma once

#include "hca/key.h"

/* All zeros permits nothing. */
struct permit {
	uint64_t start, length; /* as requests name the memory */
	uint64_t delta;		/* from there to where it is mapped here */
	uint64_t quiesces;
	uint32_t key;
};

/* On a visit. The range is not empty. */
static ALWAYS_INLINE bool permit_holds(const struct permit *permit, const struct member *owner,
				       struct ibv_sge range)
{
	uint64_t offset = range.addr - permit->start;

	return likely(permit->key == range.lkey) &&
	       likely(permit->quiesces == load_acquire(&owner->quiesces)) &&
	       likely(offset < permit->length) && likely(range.length <= permit->length - offset);
}

/* On a visit. These return whether the range passes its check, and can be reached without the
 * kernel. */
bool permit_renew_own(struct permit *permit, struct key_use use, struct ibv_sge range);
bool permit_renew(struct permit *permit, const struct visit *visit, struct peer *peer,
		  struct key_use use, struct ibv_sge range);
