#include "transport/shm/cached_key.h"

#include "ipc/session.h"

static bool renew(struct permit *permit, const struct member *owner, struct arena *arena,
		  struct key_use use, struct ibv_sge range, struct span *span)
{
	uint64_t quiesces = load_acquire(&owner->quiesces);
	const struct key_record *record = key_locate(arena, range.lkey);

	if (key_check_record(record, use, range, span))
		return false;
	/* A window can be invalidated at any time, so its permit is out of date from the start. */
	*permit = (struct permit){ record->iova, record->length, span->address - range.addr,
				   quiesces - (record->kind != KEY_REGION), range.lkey };
	return true;
}

NOINLINE bool permit_renew_own(struct permit *permit, struct key_use use, struct ibv_sge range)
{
	struct span span;

	return renew(permit, session.member, &session.arena, use, range, &span);
}

NOINLINE bool permit_renew(struct permit *permit, const struct visit *visit, struct peer *peer,
			   struct key_use use, struct ibv_sge range)
{
	struct permit fresh;
	struct span span;

	if (!renew(&fresh, peer->member, peer->arena, use, range, &span))
		return false;

	char *mapped = reach_mapped(visit, peer, span);

	if (!mapped)
		return false;
	fresh.delta = (uintptr_t)mapped - range.addr;
	*permit = fresh;
	return true;
}
