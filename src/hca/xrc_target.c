#include "hca/xrc_target.h"

#include "hca/internal.h"
#include "hca/qp_modify.h"

void xrc_destroy_if_unheld(struct qp *target)
{
	struct session *session = target->session;
	struct xrc_share *share = xrc_share_of(session, target->record);

	if (!share || xrc_is_held(target->session, share))
		return;
	share->is_closing = true;
	visit_quiesce(target->session);
	if (xrc_is_held(target->session, share)) {
		share->is_closing = false;
		return;
	}

	uint64_t offset = target->record->xrc_share;

	target->record->xrc_share = 0;
	qp_destroy_hidden(target);
	visit_quiesce(session);
	heap_free(&session->heap, offset, sizeof(*share));
}

int xrc_make_target(struct hca *hca, uint32_t device, const uint32_t *index,
		    const struct transport *transport, struct qp **target)
{
	struct qp_spec spec = { IBV_QPT_XRC_RECV, transport, .index = index };
	uint64_t offset = heap_alloc(&hca->session.heap, sizeof(struct xrc_share));
	int ret = offset ? internal_qp_create(hca, device, spec, target)
			 : refuse_memory("a queue pair");

	if (ret && offset)
		heap_free(&hca->session.heap, offset, sizeof(struct xrc_share));
	if (ret)
		return ret;
	memset(arena_at(&hca->session.arena, offset), 0, sizeof(struct xrc_share));
	(*target)->record->xrc_share = offset;
	atomic_thread_fence(memory_order_release);
	return 0;
}

int xrc_modify_and_query(struct qp *target, struct ibv_qp_attr *attr, int mask)
{
	int ret = mask ? qp_modify(target, attr, mask) : 0;

	if (ret || (ret = qp_query(target, attr)))
		return ret;
	xrc_share_of(target->session, target->record)->latest = *attr;
	return 0;
}

void xrc_target_serve(struct qp *target)
{
	struct xrc_share *share = xrc_share_of(target->session, target->record);
	uint32_t asked = share ? share->asked : 0;

	if (share && asked != share->answered) {
		share->result = xrc_modify_and_query(target, &share->attr, share->mask);
		if (share->result)
			explain_leave(target->session, target->qpn);
		share->answered = asked;
	}
	xrc_destroy_if_unheld(target);
}
