/* XRC receive queue pairs, and the handles that any process of their domain may have on them. */
#include "core/xrc.h"

#include "core/qpn.h"
#include "shm/attention.h"
#include "shm/heap.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_HANDLES 384
#define EVENTS 16
#define CALL_PATIENCE_NS (10 * NS_PER_S)
#define CALL_POLL_NS (50 * NS_PER_US)

/* The number for ATTENTION_XRC that tells of events. A target's is its index plus one. */
#define ABOUT_EVENTS 0

/* In the target's arena. It stays for as long as any handle has a place in it. */
struct xrc_share {
	_Atomic uint64_t holders[MAX_HANDLES]; /* member IDs; 0 in a free place */
	_Atomic bool is_closing;
	_Atomic uint32_t event_count;
	uint8_t events[EVENTS];

	/* One handle at a time has the owner's progress thread modify the target, and then query
	 * it. */
	_Atomic uint32_t caller, asked, answered;
	int mask, result;
	struct ibv_qp_attr attr;
};

struct handle {
	struct qp qp;
	struct list node;
	struct xrcd *xrcd;
	struct peer *owner;
	struct xrc_share *share;
	uint32_t index, place, events_seen;
};

static struct list handles = { &handles, &handles };

/* What targets are made with, having no queues of their own. */
static struct {
	struct pd *pd;
	struct cq *cq;
} placeholders[MAX_DEVICES];

static struct handle *to_handle(struct qp *qp)
{
	return container_of(qp, struct handle, qp);
}

static struct xrc_share *share_of(const struct qp *target)
{
	return target && target->record->xrc_share
		       ? arena_at(&session.arena, target->record->xrc_share)
		       : NULL;
}

/* ---- The target's own process ---- */

static bool is_held(struct xrc_share *share)
{
	bool found = false;

	for (uint32_t i = 0; i < MAX_HANDLES; i++) {
		uint32_t holder = (uint32_t)share->holders[i];

		if (holder && !member_is_present(holder))
			share->holders[i] = 0;
		else
			found |= holder != 0;
	}
	return found;
}

static void destroy_if_unheld(struct qp *target)
{
	struct xrc_share *share = share_of(target);

	if (!share || is_held(share))
		return;
	share->is_closing = true;
	visit_quiesce();
	if (is_held(share)) {
		share->is_closing = false;
		return;
	}

	uint64_t offset = target->record->xrc_share;

	qp_destroy(target);
	qp_free(target, false);
	visit_quiesce();
	heap_free(offset, sizeof(*share));
}

static int make_target(uint32_t device, const struct xrcd *xrcd, const struct transport *transport,
		       struct qp **target)
{
	struct context *keeper = context_keeper(device);
	struct pd **pd = &placeholders[device % MAX_DEVICES].pd;
	struct cq **cq = &placeholders[device % MAX_DEVICES].cq;

	if (!keeper || (!*pd && pd_create(keeper, pd)) ||
	    (!*cq && cq_create(keeper, &(struct ibv_cq_init_attr_ex){ 1 }, cq)))
		return refuse_memory("a queue pair");

	struct ibv_qp_init_attr_ex attr = { NULL, &(*cq)->ibv, &(*cq)->ibv,
					    .qp_type = IBV_QPT_XRC_RECV, .pd = &(*pd)->ibv };
	uint64_t offset = heap_alloc(sizeof(struct xrc_share));
	int ret = offset ? qp_create(keeper, &attr, transport, target)
			 : refuse_memory("a queue pair");

	if (ret && offset)
		heap_free(offset, sizeof(struct xrc_share));
	if (ret)
		return ret;
	memset(arena_at(&session.arena, offset), 0, sizeof(struct xrc_share));
	(*target)->record->xrc_share = offset;
	atomic_thread_fence(memory_order_release);
	(*target)->record->xrc_domain = xrcd->id;
	return 0;
}

static int modify_and_query(struct qp *target, struct ibv_qp_attr *attr, int mask)
{
	int ret = mask ? qp_modify(target, attr, mask) : 0;

	return ret ? ret : qp_query(target, attr, NULL);
}

void xrc_target_raise(struct qp *target, enum ibv_event_type type)
{
	struct xrc_share *share = share_of(target);
	struct peer *peer;

	share->events[load_relaxed(&share->event_count) % EVENTS] = (uint8_t)type;
	share->event_count++;
	for (uint32_t i = 0; i < MAX_HANDLES; i++) {
		if (!share->holders[i] || peer_get((uint32_t)share->holders[i], &peer))
			continue;
		attention_ask(peer, ATTENTION_XRC, ABOUT_EVENTS);
		peer_put(peer);
	}
}

static void pass_on_events(void)
{
	list_for_each(struct handle, handle, &handles, node)
		while (handle->events_seen != handle->share->event_count)
			context_raise(
				handle->qp.object.context, &handle->qp.object,
				(struct ibv_async_event){
					.element.qp = &handle->qp.ibv,
					.event_type = handle->share->events[handle->events_seen++ %
									    EVENTS] });
}

static void serve(uint32_t id)
{
	struct qp *target = id == ABOUT_EVENTS ? NULL : qp_by_index(id - 1);
	struct xrc_share *share = share_of(target);
	uint32_t asked = share ? share->asked : 0;

	if (id == ABOUT_EVENTS)
		pass_on_events();
	if (share && asked != share->answered) {
		share->result = modify_and_query(target, &share->attr, share->mask);
		if (share->result)
			explain_leave(target->ibv.qp_num);
		share->answered = asked;
	}
	destroy_if_unheld(target);
}

void xrc_target_serve_attention(void)
{
	attention_serve(ATTENTION_XRC, load_relaxed(&qp_table.end) + 1, serve);
}

void xrc_target_sweep(void)
{
	for (uint32_t device = session.devices.first; device_range_has(session.devices, device);
	     device++)
		if (placeholders[device % MAX_DEVICES].cq)
			list_for_each(struct qp, qp, &context_keeper(device)->objects[RESOURCE_QP],
				      object.node)
				destroy_if_unheld(qp);
}

/* ---- Handles ---- */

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
	handle->qp.ibv.state = gate_state(record->gate);
	for (handle->place = 0; handle->place < MAX_HANDLES; handle->place++) {
		uint64_t nobody = 0;
		enum guard_result result = guard_cas64(
			&visit->guard, &handle->share->holders[handle->place], &nobody, session.id);

		if (result != GUARD_MISMATCH)
			return result == GUARD_DONE ? 0 : -EINTR;
	}
	return refuse(-ENOMEM, "QP %#x has its %d handles already", qpn, MAX_HANDLES);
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

	if (ret || (ret = make_target(context->device, to_xrcd(attr->xrcd), transport, &target)))
		return ret;
	ret = make_handle(context, to_xrcd(attr->xrcd), target->ibv.qp_num, attr->qp_context,
			  result);
	/* It has no PD, but librdmacm looks here for the one that it gave. */
	if (!ret && attr->comp_mask & IBV_QP_INIT_ATTR_PD)
		(*result)->ibv.pd = attr->pd;
	destroy_if_unheld(target);
	return ret;
}

int xrc_target_open(struct context *context, const struct ibv_qp_open_attr *attr,
		    struct qp **result)
{
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };

	if ((attr->comp_mask & ~(uint32_t)IBV_QP_OPEN_ATTR_CONTEXT) != NEEDED ||
	    attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(-EINVAL, "needs a number, an XRC domain, and the type XRC_RECV");

	int ret = check_domain(context, true, attr->xrcd);

	return ret ? ret
		   : make_handle(context, to_xrcd(attr->xrcd), attr->qp_num,
				 attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context
									    : NULL,
				 result);
}

static bool keep_waiting(const struct handle *handle, uint64_t deadline_ns)
{
	os_sleep_ns(CALL_POLL_NS);
	return peer_is_present(handle->owner) && os_now_ns() < deadline_ns;
}

static int no_answer(const struct handle *handle)
{
	return refuse(-EIO, "the process that made QP %#x has gone, or does not answer",
		      handle->qp.ibv.qp_num);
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

	attention_ask(handle->owner, ATTENTION_XRC, handle->index + 1);
	while (share->answered != asked && keep_waiting(handle, deadline_ns))
		continue;

	int ret = share->answered == asked ? share->result : no_answer(handle);

	if (share->answered == asked && ret)
		explain_recall(handle->qp.ibv.qp_num);

	*attr = share->attr;
	share->caller = 0;
	return ret;
}

static int call(struct handle *handle, struct ibv_qp_attr *attr, int mask)
{
	int ret = object_check_own(&handle->qp.object);

	if (ret)
		return ret;
	if (handle->owner->is_self) {
		ret = modify_and_query(qp_by_index(handle->index), attr, mask);
	} else {
		adapter_unlock();
		ret = call_owner(handle, attr, mask);
		adapter_lock();
	}
	if (!ret)
		handle->qp.ibv.state = attr->qp_state;
	return ret;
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
	handle->share->holders[handle->place] = 0;
	if (handle->owner->is_self)
		destroy_if_unheld(qp_by_index(handle->index));
	else
		attention_ask(handle->owner, ATTENTION_XRC, handle->index + 1);
	peer_put(handle->owner);
	list_remove(&handle->node);
	context_purge_events(&qp->object);
	object_count_users(&handle->xrcd->object, -1);
	object_fini(&qp->object);
	return 0;
}

void xrc_target_forget(void)
{
	list_init(&handles);
	memset(placeholders, 0, sizeof(placeholders));
}
