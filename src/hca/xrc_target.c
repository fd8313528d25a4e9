/* XRC receive queue pairs, in the process that has them. */
#include "hca/xrc_share.h"

#include "ipc/doorbell.h"
#include "ipc/heap.h"

#include <errno.h>

/* What targets are made with, having no queues of their own. */
static struct {
	struct pd *pd;
	struct cq *cq;
} placeholders[MAX_DEVICES];

struct xrc_share *xrc_share_of(const struct qp *target)
{
	return target && target->record->xrc_share
		       ? arena_at(&session.arena, target->record->xrc_share)
		       : NULL;
}

bool xrc_is_held(struct xrc_share *share)
{
	bool found = false;

	for (uint32_t i = 0; i < XRC_MAX_HANDLES; i++) {
		uint32_t holder = (uint32_t)share->holders[i];

		if (holder && (!member_is_present(holder) ||
			       !member_is_alive(&session.fabric->members[member_slot(holder)])))
			share->holders[i] = 0;
		else
			found |= holder != 0;
	}
	return found;
}

void xrc_destroy_if_unheld(struct qp *target)
{
	struct xrc_share *share = xrc_share_of(target);

	if (!share || xrc_is_held(share))
		return;
	share->is_closing = true;
	visit_quiesce();
	if (xrc_is_held(share)) {
		share->is_closing = false;
		return;
	}

	uint64_t offset = target->record->xrc_share;

	target->record->xrc_share = 0;
	qp_destroy(target);
	qp_free(target, false);
	visit_quiesce();
	heap_free(offset, sizeof(*share));
}

int xrc_make_target(uint32_t device, uint32_t index, const struct transport *transport,
		    struct qp **target)
{
	struct context *internal = context_internal(device);
	struct pd **pd = &placeholders[device % MAX_DEVICES].pd;
	struct cq **cq = &placeholders[device % MAX_DEVICES].cq;

	if (!internal || (!*pd && pd_create(internal, pd)) ||
	    (!*cq && cq_create(internal, &(struct ibv_cq_init_attr_ex){ 1 }, cq)))
		return refuse_memory("a queue pair");

	struct ibv_qp_init_attr_ex attr = { NULL, &(*cq)->ibv, &(*cq)->ibv,
					    .qp_type = IBV_QPT_XRC_RECV, .pd = &(*pd)->ibv };
	uint64_t offset = heap_alloc(sizeof(struct xrc_share));
	int ret = offset ? qp_create_at(internal, &attr, transport, index, target)
			 : refuse_memory("a queue pair");

	if (ret && offset)
		heap_free(offset, sizeof(struct xrc_share));
	if (ret)
		return ret;
	memset(arena_at(&session.arena, offset), 0, sizeof(struct xrc_share));
	(*target)->record->xrc_share = offset;
	atomic_thread_fence(memory_order_release);
	return 0;
}

int xrc_modify_and_query(struct qp *target, struct ibv_qp_attr *attr, int mask)
{
	int ret = mask ? qp_modify(target, attr, mask) : 0;

	if (ret || (ret = qp_query(target, attr, NULL)))
		return ret;
	xrc_share_of(target)->latest = *attr;
	return 0;
}

void xrc_alert_holders(const struct xrc_share *share)
{
	struct peer *peer;

	for (uint32_t i = 0; i < XRC_MAX_HANDLES; i++) {
		if (!share->holders[i] || peer_get((uint32_t)share->holders[i], &peer))
			continue;
		doorbell_ring(peer, DOORBELL_XRC, XRC_FOR_HANDLES);
		peer_put(peer);
	}
}

void xrc_target_raise(struct qp *target, enum ibv_event_type type)
{
	struct xrc_share *share = xrc_share_of(target);

	if (!share)
		return;
	share->events[load_relaxed(&share->event_count) % XRC_EVENTS] = (uint8_t)type;
	share->event_count++;
	xrc_alert_holders(share);
}

static void serve(uint32_t id)
{
	struct qp *target = id == XRC_FOR_HANDLES ? NULL : qp_by_index(id - 1);
	struct xrc_share *share = xrc_share_of(target);
	uint32_t asked = share ? share->asked : 0;

	if (id == XRC_FOR_HANDLES)
		xrc_serve_handles();
	if (share && asked != share->answered) {
		share->result = xrc_modify_and_query(target, &share->attr, share->mask);
		if (share->result)
			explain_leave(target->ibv.qp_num);
		share->answered = asked;
	}
	xrc_destroy_if_unheld(target);
}

void xrc_target_serve_doorbells(void)
{
	doorbell_serve(DOORBELL_XRC, load_relaxed(&qp_table.end) + 1, serve);
}

void xrc_target_sweep(void)
{
	xrc_serve_handles();
	for (uint32_t device = session.devices.first; device_range_has(session.devices, device);
	     device++)
		if (placeholders[device % MAX_DEVICES].cq)
			list_for_each(struct qp, qp,
				      &context_internal(device)->objects[RESOURCE_QP], object.node)
				xrc_destroy_if_unheld(qp);
}

void xrc_target_forget(void)
{
	xrc_forget_handles();
	memset(placeholders, 0, sizeof(placeholders));
}
