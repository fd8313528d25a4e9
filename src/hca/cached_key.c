#include "hca/cached_key.h"

static bool renew(struct cached_key *cached_key, const struct member *owner, struct arena *arena,
		  struct key_use use, struct ibv_sge range, struct span *span)
{
	uint64_t quiesces = load_acquire(&owner->quiesces);
	const struct key_record *record = key_locate(arena, range.lkey);

	if (key_check_record(record, use, range, span))
		return false;
	/*
	 * A window can be invalidated at any time, so its cached key is out of date from the start.
	 */
	*cached_key = (struct cached_key){ record->iova, record->length, span->address - range.addr,
					   quiesces - (record->kind != KEY_REGION), range.lkey };
	return true;
}

NOINLINE bool cached_key_renew_own(struct session *session, struct cached_key *cached_key,
				   struct key_use use, struct ibv_sge range)
{
	struct span span;

	return renew(cached_key, session->member, &session->arena, use, range, &span);
}

NOINLINE bool cached_key_renew(struct cached_key *cached_key, const struct visit *visit,
			       struct peer *peer, struct key_use use, struct ibv_sge range)
{
	struct cached_key fresh;
	struct span span;

	if (!renew(&fresh, peer->member, peer->arena, use, range, &span))
		return false;

	char *mapped = reach_mapped(visit, peer, span);

	if (!mapped)
		return false;
	fresh.delta = (uintptr_t)mapped - range.addr;
	*cached_key = fresh;
	return true;
}
