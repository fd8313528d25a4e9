#include "hca/xrc_heir.h"

#include "hca/qpn.h"
#include "hca/xrc_target.h"

#define TO_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define TO_RTR                                                                                  \
	(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER | \
	 IBV_QP_MAX_DEST_RD_ATOMIC)
#define TO_RTS (IBV_QP_SQ_PSN | IBV_QP_TIMEOUT)

static int move(struct qp *target, struct ibv_qp_attr attr, enum ibv_qp_state state, int mask)
{
	attr.qp_state = state;
	return xrc_modify_and_query(target, &attr, IBV_QP_STATE | mask);
}

static void restore_state(struct qp *target, const struct qp_record *old, struct ibv_qp_attr attr)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = TO_INIT, [IBV_QPS_RTR] = TO_RTR, [IBV_QPS_RTS] = TO_RTS
	};
	uint64_t state_word = old->state_word, progress = old->progress;
	int ret = word_error(state_word) || word_state(state_word) == IBV_QPS_ERR;

	if (qp_progress_is_of(progress, word_incarnation(state_word)))
		attr.rq_psn = qp_progress_psn(progress);
	for (unsigned state = IBV_QPS_INIT;
	     !ret && state <= min_u64(word_state(state_word), IBV_QPS_RTS); state++) {
		/* It has told of its first message already, or no longer needs to. */
		target->contact_reported = true;
		ret = move(target, attr, state, masks[state]);
	}
	if (ret)
		move(target, attr, IBV_QPS_ERR, 0);
}

static void take_over(struct hca *hca, struct arena *arena, const struct qp_record *old,
		      uint32_t index, const struct transport *transport)
{
	struct xrc_share *was = old && old->xrc_share ? arena_at(arena, old->xrc_share) : NULL;
	struct qp *target;

	if (!was || !xrc_is_held(&hca->session, was) ||
	    xrc_make_target(hca, old->device, &index, transport, &target))
		return;

	struct xrc_share *share = xrc_share_of(target->session, target->record);

	for (uint32_t i = 0; i < XRC_MAX_HANDLES; i++)
		share->holders[i] = was->holders[i];
	share->event_count = was->event_count;
	memcpy(share->events, was->events, sizeof(share->events));
	target->record->xrc_domain = old->xrc_domain;
	restore_state(target, old, was->latest);
	xrc_alert_holders(&hca->session, share);
}

void xrc_inherit(struct hca *hca, struct peer *owner, uint32_t qpn, uint32_t index,
		 const struct transport *transport)
{
	uint32_t first, old_first = index - index % QPN_BLOCK;

	if (!qpn_inherit_block(hca, qpn, &first))
		return;
	/* A sender that is still at work there has yet to note its progress. */
	visit_quiesce_member(&hca->session, owner->id);
	for (uint32_t i = 0; i < QPN_BLOCK && old_first + i < owner->arena->header->qp_end; i++)
		take_over(hca, owner->arena, arena_qp(owner->arena, old_first + i), first + i,
			  transport);
}
