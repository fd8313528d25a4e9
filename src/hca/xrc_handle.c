#include "hca/xrc_handle.h"

#include "hca/qpn.h"
#include "hca/xrc_heir.h"
#include "hca/xrc_target.h"
#include "ipc/doorbell.h"

#define CALL_PATIENCE_NS (10 * NS_PER_S)
#define CALL_POLL_NS (50 * NS_PER_US)

static int no_such_target(uint32_t qpn)
{
	return refuse(-EINVAL, "the XRC domain has no receive queue pair %#x", qpn);
}

/* Returns NULL unless the record is the target that the handle wants. */
static struct xrc_share *share_at(const struct xrc_handle *handle, struct arena *arena,
				  uint32_t index)
{
	const struct qp_record *record =
		index < load_acquire(&arena->header->qp_end) ? arena_qp(arena, index) : NULL;

	if (!record || load_acquire(&record->qpn) != handle->qp.qpn ||
	    record->type != IBV_QPT_XRC_RECV || record->xrc_domain != handle->xrcd->id)
		return NULL;
	return arena_at(arena, record->xrc_share);
}

/* Returns 0, -EINTR, or why there is no place. */
static int take_place(struct xrc_handle *handle, const struct visit *visit, uint32_t qpn)
{
	struct arena *arena = handle->owner->arena;

	if (!(handle->share = share_at(handle, arena, handle->index)) || handle->share->is_closing)
		return no_such_target(qpn);
	handle->events_seen = handle->share->event_count;
	handle->state = word_state(arena_qp(arena, handle->index)->state_word);
	for (handle->place = 0; handle->place < XRC_MAX_HANDLES; handle->place++) {
		uint64_t nobody = 0;
		enum guard_result result =
			guard_cas64(&visit->guard, &handle->share->holders[handle->place], &nobody,
				    visit->session->id);

		if (result != GUARD_MISMATCH)
			return result == GUARD_DONE ? 0 : -EINTR;
	}
	return refuse(-ENOMEM, "QP %#x has its %d handles already", qpn, XRC_MAX_HANDLES);
}

static int attach(struct xrc_handle *handle, uint32_t qpn)
{
	uint32_t owner_id;
	int ret = qpn_locate(handle->qp.session, qpn, &owner_id, &handle->index) &&
				  !peer_get(handle->qp.session, owner_id, &handle->owner)
			  ? -EINTR
			  : no_such_target(qpn);

	while (ret == -EINTR) {
		struct visit *visit = visit_begin(handle->qp.session, owner_id);

		ret = visit ? take_place(handle, visit, qpn)
			    : refuse(-ENOMEM, "the fabric has too many threads");
		if (visit)
			visit_end(visit);
	}
	if (ret && handle->owner)
		peer_put(handle->owner);
	return ret;
}

static int check_domain(const struct context *context, const struct xrcd *xrcd)
{
	return xrcd && object_belongs(&xrcd->object, context)
		       ? object_check(&xrcd->object)
		       : refuse(-EINVAL,
				"an XRC receive queue pair needs an XRC domain of its context");
}

int xrc_handle_open(struct xrc_handle *handle, struct context *context, struct xrcd *xrcd,
		    const struct transport *transport, uint32_t qpn)
{
	struct qp *qp = &handle->qp;
	int ret = check_domain(context, xrcd);

	if (ret || (ret = object_init(&qp->object, context, RESOURCE_QP)))
		return ret;
	qp->session = context->session;
	qp->qpn = qpn;
	qp->type = IBV_QPT_XRC_RECV;
	qp->transport = &qp_sends_nothing;
	qp->takes_no_receive = true;
	lock_init(&qp->lock);
	list_init(&qp->groups);
	handle->xrcd = xrcd;
	handle->transport = transport;
	if ((ret = attach(handle, qpn))) {
		object_fini(&qp->object);
		return ret;
	}
	list_append(&context->object.hca->xrc_handles, &handle->node);
	object_count_users(&xrcd->object, 1);
	return 0;
}

int xrc_handle_init(struct xrc_handle *handle, struct context *context, struct xrcd *xrcd,
		    const struct transport *transport)
{
	int ret = check_domain(context, xrcd);
	struct qp *target;

	if (ret ||
	    (ret = xrc_make_target(context->object.hca, context->device, NULL, transport, &target)))
		return ret;
	target->record->xrc_domain = xrcd->id;
	ret = xrc_handle_open(handle, context, xrcd, transport, target->qpn);
	xrc_destroy_if_unheld(target);
	return ret;
}

/* Moves a handle to where its target now is, if its process has gone. Returns false until then. */
static bool follow(struct xrc_handle *handle)
{
	uint32_t qpn = handle->qp.qpn, owner_id, index;
	struct peer *owner;

	if (peer_is_present(handle->owner))
		return true;
	xrc_inherit(handle->qp.object.hca, handle->owner, qpn, handle->index, handle->transport);
	if (handle->callers || !qpn_locate(handle->qp.session, qpn, &owner_id, &index) ||
	    owner_id == handle->owner->id || peer_get(handle->qp.session, owner_id, &owner))
		return false;

	struct xrc_share *share = share_at(handle, owner->arena, index);

	peer_put(share ? handle->owner : owner);
	if (!share)
		return false;
	handle->owner = owner;
	handle->index = index;
	handle->share = share;
	return true;
}

static bool await_heir(struct xrc_handle *handle)
{
	for (uint64_t end_ns = os_now_ns() + CALL_PATIENCE_NS; !follow(handle);) {
		if (handle->qp.session->lost || os_now_ns() > end_ns)
			return false;
		hca_unlock(handle->qp.object.hca);
		os_sleep_ns(NS_PER_MS);
		hca_lock(handle->qp.object.hca);
	}
	return true;
}

static bool keep_waiting(const struct xrc_handle *handle, uint64_t deadline_ns)
{
	os_sleep_ns(CALL_POLL_NS);
	return peer_is_present(handle->owner) && os_now_ns() < deadline_ns;
}

static int no_answer(const struct xrc_handle *handle)
{
	return refuse(-EIO, "the process that has QP %#x does not answer", handle->qp.qpn);
}

static int call_owner(struct xrc_handle *handle, struct ibv_qp_attr *attr, int mask)
{
	uint64_t deadline_ns = os_now_ns() + CALL_PATIENCE_NS;
	struct xrc_share *share = handle->share;
	uint32_t caller = 0;

	while (!atomic_compare_exchange_strong(&share->caller, &caller, handle->qp.session->id)) {
		if (!keep_waiting(handle, deadline_ns))
			return no_answer(handle);
		caller = member_is_present(handle->qp.session, caller) ? 0 : caller;
	}
	share->attr = *attr;
	share->mask = mask;

	uint32_t asked = ++share->asked;

	doorbell_ring(handle->owner, DOORBELL_XRC, handle->index + 1);
	while (share->answered != asked && keep_waiting(handle, deadline_ns))
		continue;

	int ret = share->answered == asked ? share->result : no_answer(handle);

	if (share->answered == asked && ret)
		explain_recall(handle->qp.session, handle->qp.qpn);

	*attr = share->attr;
	share->caller = 0;
	return ret;
}

static int call_once(struct xrc_handle *handle, struct ibv_qp_attr *attr, int mask)
{
	if (handle->owner->is_self)
		return xrc_modify_and_query(qp_by_index(handle->qp.object.hca, handle->index), attr,
					    mask);
	handle->callers++;
	hca_unlock(handle->qp.object.hca);

	int ret = call_owner(handle, attr, mask);

	hca_lock(handle->qp.object.hca);
	handle->callers--;
	return ret;
}

static void pass_on_events(struct xrc_handle *handle)
{
	while (handle->events_seen != handle->share->event_count)
		qp_raise(&handle->qp, handle->share->events[handle->events_seen++ % XRC_EVENTS]);
}

int xrc_handle_modify_and_query(struct xrc_handle *handle, struct ibv_qp_attr *attr, int mask)
{
	const struct ibv_qp_attr given = *attr;
	int ret = object_check_own(&handle->qp.object);

	if (ret)
		return ret;
	do {
		if (!await_heir(handle))
			return no_answer(handle);
		*attr = given;
		ret = call_once(handle, attr, mask);
	} while (ret == -EIO && !peer_is_present(handle->owner));
	if (ret)
		return ret;
	handle->state = attr->qp_state;
	pass_on_events(handle); /* so that no state shows before the event that tells of it */
	return 0;
}

void xrc_handle_fini(struct xrc_handle *handle)
{
	await_heir(handle);
	handle->share->holders[handle->place] = 0;
	if (handle->owner->is_self)
		xrc_destroy_if_unheld(qp_by_index(handle->qp.object.hca, handle->index));
	else
		doorbell_ring(handle->owner, DOORBELL_XRC, handle->index + 1);
	peer_put(handle->owner);
	list_remove(&handle->node);
	object_count_users(&handle->xrcd->object, -1);
	object_fini(&handle->qp.object);
}

static void serve_handles(struct hca *hca)
{
	list_for_each(struct xrc_handle, handle, &hca->xrc_handles, node) {
		follow(handle);
		pass_on_events(handle);
	}
}

static void serve(void *hca, uint32_t id)
{
	if (id == XRC_FOR_HANDLES)
		serve_handles(hca);
	else if (qp_by_index(hca, id - 1))
		xrc_target_serve(qp_by_index(hca, id - 1));
}

void xrc_serve_doorbells(struct hca *hca)
{
	doorbell_serve(&hca->session, DOORBELL_XRC, load_relaxed(&hca->qps.end) + 1, serve, hca);
}

void xrc_sweep(struct hca *hca)
{
	serve_handles(hca);
	for (size_t i = 0; i < ARRAY_SIZE(hca->internal); i++)
		if (hca->internal[i].cq)
			list_for_each(struct qp, qp,
				      &hca->internal[i].context->objects[RESOURCE_QP], object.node)
				xrc_destroy_if_unheld(qp);
}
