#include "hca/xrc_share.h"

#include "ipc/doorbell.h"

struct xrc_share *xrc_share_of(struct session *session, const struct qp_record *target)
{
	return target->xrc_share ? arena_at(&session->arena, target->xrc_share) : NULL;
}

bool xrc_is_held(struct session *session, struct xrc_share *share)
{
	bool found = false;

	for (uint32_t i = 0; i < XRC_MAX_HANDLES; i++) {
		uint32_t holder = (uint32_t)share->holders[i];

		if (holder && (!member_is_present(session, holder) ||
			       !member_is_alive(&session->fabric->members[member_slot(holder)])))
			share->holders[i] = 0;
		else
			found |= holder != 0;
	}
	return found;
}

void xrc_alert_holders(struct session *session, const struct xrc_share *share)
{
	struct peer *peer;

	for (uint32_t i = 0; i < XRC_MAX_HANDLES; i++) {
		if (!share->holders[i] || peer_get(session, (uint32_t)share->holders[i], &peer))
			continue;
		doorbell_ring(peer, DOORBELL_XRC, XRC_FOR_HANDLES);
		peer_put(peer);
	}
}

void xrc_share_raise(struct session *session, const struct qp_record *target,
		     enum ibv_event_type type)
{
	struct xrc_share *share = xrc_share_of(session, target);

	if (!share)
		return;
	share->events[load_relaxed(&share->event_count) % XRC_EVENTS] = (uint8_t)type;
	share->event_count++;
	xrc_alert_holders(session, share);
}
