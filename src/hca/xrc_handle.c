/* The handles that any process of their domain may have on XRC receive queue pairs. */
#include "hca/xrc_share.h"

#include "hca/qpn.h"
#include "ipc/doorbell.h"

#include <errno.h>
#include <stdlib.h>

#define CALL_PATIENCE_NS (10 * NS_PER_S)
#define CALL_POLL_NS (50 * NS_PER_US)

struct handle {
	struct qp qp;
	struct list node;
	struct xrcd *xrcd;
	struct peer *owner;
	struct xrc_share *share;
	const struct transport *transport; /* for the target, if this process takes it over */
	uint32_t callers, index, place, events_seen;
};

static struct list handles = { &handles, &handles };

static struct handle *to_handle(struct qp *qp)
{
	return container_of(qp, struct handle, qp);
}

static int no_such_target(uint32_t qpn)
{
	return refuse(-EINVAL, "the XRC domain has no receive queue pair %#x", qpn);
}

/* Returns 0, -EINTR, or why there is no place. */
static int take_place(struct handle *handle, const struct visit *visit, uint32_t qpn)
{
	struct arena *arena = handle->owner->arena;
	struct qp_record *record = handle->index < load_acquire(&arena->header->qp_end)
					   ? arena_qp(arena, handle->index)
					   : NULL;

	if (!record || load_acquire(&record->qpn) != qpn || record->type != IBV_QPT_XRC_RECV ||
	    record->xrc_domain != handle->xrcd->id ||
	    !(handle->share = arena_at(arena, record->xrc_share)) || handle->share->is_closing)
		return no_such_target(qpn);
	handle->events_seen = handle->share->event_count;
	handle->qp.ibv.state = word_state(record->state_word);
	for (handle->place = 0; handle->place < XRC_MAX_HANDLES; handle->place++) {
		uint64_t nobody = 0;
		enum guard_result result = guard_cas64(
			&visit->guard, &handle->share->holders[handle->place], &nobody, session.id);

		if (result != GUARD_MISMATCH)
			return result == GUARD_DONE ? 0 : -EINTR;
	}
	return refuse(-ENOMEM, "QP %#x has its %d handles already", qpn, XRC_MAX_HANDLES);
}

static int attach(struct handle *handle, uint32_t qpn)
{
	uint32_t owner_id;
	int ret = qpn_locate(qpn, &owner_id, &handle->index) && !peer_get(owner_id, &handle->owner)
			  ? -EINTR
			  : no_such_target(qpn);

	while (ret == -EINTR) {
		struct visit *visit = visit_begin(owner_id);

		ret = visit ? take_place(handle, visit, qpn)
			    : refuse(-ENOMEM, "the fabric has too many threads");
		if (visit)
			visit_end(visit);
	}
	if (ret && handle->owner)
		peer_put(handle->owner);
	return ret;
}

static int make_handle(struct context *context, struct xrcd *xrcd, uint32_t qpn, void *qp_context,
		       struct qp **result)
{
	static const struct transport none;
	struct handle *handle = object_create(context, RESOURCE_QP, sizeof(*handle),
					      offsetof(struct handle, qp.object));

	if (!handle)
		return refuse_as(-errno);
	handle->qp.ibv = (struct ibv_qp){ &context->verbs.context,
					  qp_context,
					  .qp_num = qpn,
					  .qp_type = IBV_QPT_XRC_RECV,
					  .mutex = PTHREAD_MUTEX_INITIALIZER,
					  .cond = PTHREAD_COND_INITIALIZER };
	handle->xrcd = xrcd;

	int ret = attach(handle, qpn);

	if (ret) {
		object_fini(&handle->qp.object);
		free(handle);
		return ret;
	}
	/* What is posted to it meets a queue pair in RESET that has no queues. */
	handle->qp.transport = &none;
	handle->qp.takes_no_receive = true;
	lock_init(&handle->qp.lock);
	list_init(&handle->qp.groups);
	list_append(&handles, &handle->node);
	object_count_users(&xrcd->object, 1);
	*result = &handle->qp;
	return 0;
}

static int check_domain(const struct context *context, bool is_given, struct ibv_xrcd *xrcd)
{
	return is_given && xrcd && object_belongs(&to_xrcd(xrcd)->object, context)
		       ? object_check(&to_xrcd(xrcd)->object)
		       : refuse(-EINVAL,
				"an XRC receive queue pair needs an XRC domain of its context");
}

int xrc_target_create(struct context *context, struct ibv_qp_init_attr_ex *attr,
		      const struct transport *transport, struct qp **result)
{
	int ret = check_domain(context, attr->comp_mask & IBV_QP_INIT_ATTR_XRCD, attr->xrcd);
	struct qp *target;

	if (ret || (ret = xrc_make_target(context->device, QP_ANY_INDEX, transport, &target)))
		return ret;
	target->record->xrc_domain = to_xrcd(attr->xrcd)->id;
	ret = make_handle(context, to_xrcd(attr->xrcd), target->ibv.qp_num, attr->qp_context,
			  result);
	/* It has no PD, but librdmacm looks here for the one that it gave. */
	if (!ret && attr->comp_mask & IBV_QP_INIT_ATTR_PD)
		(*result)->ibv.pd = attr->pd;
	xrc_destroy_if_unheld(target);
	return ret;
}

int xrc_target_open(struct context *context, const struct ibv_qp_open_attr *attr,
		    const struct transport *transport, struct qp **result)
{
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };

	if ((attr->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) != NEEDED ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(-EINVAL, "needs a number, an XRC domain, and the type XRC_RECV");

	int ret = check_domain(context, true, attr->xrcd);

	if (ret ||
	    (ret = make_handle(context, to_xrcd(attr->xrcd), attr->qp_num,
			       attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL,
			       result)))
		return ret;
	to_handle(*result)->transport = transport;
	return 0;
}

/* Moves a handle to where its target now is, if its process has gone. Returns false until then. */
static bool follow(struct handle *handle)
{
	uint32_t qpn = handle->qp.ibv.qp_num, owner_id, index;
	struct peer *owner;

	if (peer_is_present(handle->owner))
		return true;
	xrc_inherit(handle->owner, qpn, handle->index, handle->transport);
	if (handle->callers || !qpn_locate(qpn, &owner_id, &index) ||
	    owner_id == handle->owner->id || peer_get(owner_id, &owner))
		return false;

	const struct qp_record *record = arena_qp(owner->arena, index);
	struct xrc_share *share = record && load_acquire(&record->qpn) == qpn &&
						  record->xrc_domain == handle->xrcd->id
					  ? arena_at(owner->arena, record->xrc_share)
					  : NULL;

	peer_put(share ? handle->owner : owner);
	if (!share)
		return false;
	handle->owner = owner;
	handle->index = index;
	handle->share = share;
	return true;
}

static bool await_heir(struct handle *handle)
{
	for (uint64_t end_ns = os_now_ns() + CALL_PATIENCE_NS; !follow(handle);) {
		if (session.lost || os_now_ns() > end_ns)
			return false;
		adapter_unlock();
		os_sleep_ns(NS_PER_MS);
		adapter_lock();
	}
	return true;
}

static bool keep_waiting(const struct handle *handle, uint64_t deadline_ns)
{
	os_sleep_ns(CALL_POLL_NS);
	return peer_is_present(handle->owner) && os_now_ns() < deadline_ns;
}

static int no_answer(const struct handle *handle)
{
	return refuse(-EIO, "the process that has QP %#x does not answer", handle->qp.ibv.qp_num);
}

static int call_owner(struct handle *handle, struct ibv_qp_attr *attr, int mask)
{
	uint64_t deadline_ns = os_now_ns() + CALL_PATIENCE_NS;
	struct xrc_share *share = handle->share;
	uint32_t caller = 0;

	while (!atomic_compare_exchange_strong(&share->caller, &caller, session.id)) {
		if (!keep_waiting(handle, deadline_ns))
			return no_answer(handle);
		caller = member_is_present(caller) ? 0 : caller;
	}
	share->attr = *attr;
	share->mask = mask;

	uint32_t asked = ++share->asked;

	doorbell_ring(handle->owner, DOORBELL_XRC, handle->index + 1);
	while (share->answered != asked && keep_waiting(handle, deadline_ns))
		continue;

	int ret = share->answered == asked ? share->result : no_answer(handle);

	if (share->answered == asked && ret)
		explain_recall(handle->qp.ibv.qp_num);

	*attr = share->attr;
	share->caller = 0;
	return ret;
}

static int call_once(struct handle *handle, struct ibv_qp_attr *attr, int mask)
{
	if (handle->owner->is_self)
		return xrc_modify_and_query(qp_by_index(handle->index), attr, mask);
	handle->callers++;
	adapter_unlock();

	int ret = call_owner(handle, attr, mask);

	adapter_lock();
	handle->callers--;
	return ret;
}

static void pass_on_events(struct handle *handle)
{
	struct ibv_async_event event = { .element.qp = &handle->qp.ibv };

	while (handle->events_seen != handle->share->event_count) {
		event.event_type = handle->share->events[handle->events_seen++ % XRC_EVENTS];
		context_raise(handle->qp.object.context, &handle->qp.object, event);
	}
}

static int call(struct handle *handle, struct ibv_qp_attr *attr, int mask)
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
	handle->qp.ibv.state = attr->qp_state;
	pass_on_events(handle); /* so that no state shows before the event that tells of it */
	return 0;
}

int xrc_target_modify(struct qp *handle, const struct ibv_qp_attr *attr, int mask)
{
	struct ibv_qp_attr copy = *attr;

	return call(to_handle(handle), &copy, mask);
}

int xrc_target_query(struct qp *handle, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	if (init)
		*init = (struct ibv_qp_init_attr){ handle->ibv.qp_context,
						   .qp_type = IBV_QPT_XRC_RECV };
	return call(to_handle(handle), attr, 0);
}

int xrc_target_close(struct qp *qp)
{
	struct handle *handle = to_handle(qp);

	if (object_is_inherited(&qp->object))
		return 0;
	await_heir(handle);
	handle->share->holders[handle->place] = 0;
	if (handle->owner->is_self)
		xrc_destroy_if_unheld(qp_by_index(handle->index));
	else
		doorbell_ring(handle->owner, DOORBELL_XRC, handle->index + 1);
	peer_put(handle->owner);
	list_remove(&handle->node);
	context_purge_events(&qp->object);
	object_count_users(&handle->xrcd->object, -1);
	object_fini(&qp->object);
	return 0;
}

void xrc_serve_handles(void)
{
	list_for_each(struct handle, handle, &handles, node) {
		follow(handle);
		pass_on_events(handle);
	}
}

void xrc_forget_handles(void)
{
	list_init(&handles);
}
