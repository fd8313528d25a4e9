/* Finding, opening and closing devices, and their asynchronous events. */
#include "front/verbs/verbs.h"

#include "abi/identity.h"
#include "diag/lifetimes.h"
#include "diag/stack.h"
#include "front/interpose/libc_calls.h"
#include "front/interpose/symbols.h"
#include "hca/dm.h"
#include "hca/multicast.h"
#include "hca/sharing.h"
#include "hca/xrc.h"
#include "proto/crc.h"
#include "steering/hairpin.h"
#include "steering/rule.h"
#include "util/tokens.h"

#include <stdio.h>
#include <stdlib.h>

struct listed_device {
	struct ibv_device ibv;
	/* libibverbs keeps a reference count here, and libmlx5 looks here for its own tables. */
	uint64_t stock_fields[16];
	__be64 guid;
	uint32_t index;
};

static struct listed_device devices[MAX_DEVICES];

static struct listed_device *to_listed(struct ibv_device *device)
{
	return container_of(device, struct listed_device, ibv);
}

static void describe(struct listed_device *listed, uint32_t index)
{
	const struct device *device = &session.fabric->devices[index];
	struct ibv_device *ibv = &listed->ibv;

	listed->guid = device->guid;
	listed->index = index;
	ibv->node_type = identity_node_type(session.fabric);
	ibv->transport_type =
		fabric_is_iwarp(session.fabric) ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	snprintf(ibv->name, sizeof(ibv->name), "%s", device->name);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u", index - session.devices.first);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 index - session.devices.first);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s",
		 device->name);
}

static int list_devices(struct ibv_device **list, int *count)
{
	int ret = session_connect();

	if (ret == -ENOENT && session_directory() && control_is_anothers(session_directory())) {
		explain("the fabric is another user's, and the descriptor that 'softhca run' hands "
			"down has been closed");
		tell("ibv_get_device_list finds no device");
	}
	/* A fabric that has ended is a host with no adapters. */
	if (ret == -ENOENT || ret == -ECONNREFUSED || session.lost)
		return 0;
	if (ret)
		return refuse_system(ret, "reach the fabric");
	if (debugging() && (ret = calls_enter_device(VERB_ibv_get_device_list, ANY_DEVICE, 0)))
		return ret;
	for (uint32_t i = 0; i < session.devices.count; i++) {
		if (!devices[i].guid)
			describe(&devices[i], session.devices.first + i);
		if (!session.fabric->devices[devices[i].index].is_removed)
			list[(*count)++] = &devices[i].ibv;
	}
	return 0;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(MAX_DEVICES + 1, sizeof(struct ibv_device *));
	int count = 0, ret = list ? LOCKED(list_devices(list, &count)) : refuse_memory("the list");

	if (num_devices)
		*num_devices = count;
	if (!ret)
		return list;
	calls_refuse(VERB_ibv_get_device_list, NULL, ret);
	free(list);
	return as_object(ret, NULL);
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return to_listed(device)->guid;
}

EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	return (int)to_listed(device)->index;
}

static struct verbs_ex_private *make_private_ops(struct ibv_device *device)
{
	enum { DONOR_BYTES = 8192 };
	void *(*allocate)(struct ibv_device *, int, size_t, void *, uint32_t) =
		(__typeof__(allocate))symbols_next("_verbs_init_and_alloc_context");
	char *donor = allocate ? allocate(device, -1, DONOR_BYTES, NULL, 0) : NULL;
	struct verbs_ex_private *ops = NULL;

	/* The structure grows at its front, so it is found by the fields at its end. */
	for (size_t at = 0; donor && at + sizeof(struct ibv_context) <= DONOR_BYTES;
	     at += sizeof(void *)) {
		struct ibv_context *context = (struct ibv_context *)(donor + at);

		if (context->device == device && context->abi_compat == __VERBS_ABI_IS_EXTENDED)
			ops = container_of(context, struct verbs_context, context)->priv;
	}
	free(donor);
	return ops;
}

/*
 * A stock verb that we do not interpose, as in a later release, calls through the context's `priv`.
 * The one that libibverbs makes for a new provider answers EOPNOTSUPP to everything.
 */
static struct verbs_ex_private *borrow_private_ops(struct ibv_device *device)
{
	static _Atomic(struct verbs_ex_private *) borrowed;

	if (!borrowed)
		borrowed = make_private_ops(device);
	return borrowed;
}

static struct ibv_context *open_context(uint32_t index, int imported_fd)
{
	struct ibv_device *device = &devices[index - session.devices.first].ibv;
	struct context *context = NULL;

	libc_calls_follow();
	if (debug_settings.checks) {
		stack_start();
		crc_accelerate();
	}

	int ret = CALL_FOR_DEVICE(VERB_ibv_open_device, (int32_t)index,
				  LOCKED(context_open(device, index, imported_fd, &context)));

	if (ret)
		return as_object(ret, NULL);
	context->verbs.priv = borrow_private_ops(device);
	verbs_add_query_ops(&context->verbs);
	verbs_add_memory_ops(&context->verbs);
	verbs_add_cq_ops(&context->verbs);
	verbs_add_qp_ops(&context->verbs);
	verbs_add_steering_ops(&context->verbs);
	context->extensions = &verbs_extensions;
	return &context->verbs.context;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return open_context((uint32_t)ibv_get_device_index(device), -1);
}

EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	uint32_t index = 0;

	ibv_free_device_list(ibv_get_device_list(NULL)); /* which describes them */

	int ret = CALL_FOR_DEVICE(VERB_ibv_import_device, ANY_DEVICE,
				  LOCKED(sharing_join(cmd_fd, &index)));

	return ret ? as_object(ret, NULL) : open_context(index, cmd_fd);
}

/* Parent domains come after their PDs, and the handles of importers leave the object alone. */
static void destroy_domains(struct list *objects)
{
	for (struct list *node = objects[RESOURCE_PD].prev, *before; node != &objects[RESOURCE_PD];
	     node = before) {
		struct pd *pd = container_of(node, struct pd, object.node);

		before = node->prev;
		if (pd->is_imported)
			pd_unimport(pd);
		else
			pd_destroy(pd);
	}
	list_for_each(struct td, td, &objects[RESOURCE_TD], object.node)
		td_destroy(td);
}

/* The first round leaves the queue pairs that tables or other queue pairs use. */
static void destroy_queues(struct list *objects)
{
	list_for_each(struct rule, rule, &objects[RESOURCE_RULE], object.node)
		rule_destroy(rule);
	list_for_each(struct rule_counters, counters, &objects[RESOURCE_COUNTERS], object.node)
		rule_counters_destroy(counters);
	list_for_each(struct hairpin, hairpin, &objects[RESOURCE_HAIRPIN], object.node)
		hairpin_destroy(hairpin);
	for (int round = 0; round < 2; round++) {
		list_for_each(struct qp, qp, &objects[RESOURCE_QP], object.node) {
			if (qp->object.users)
				continue;
			multicast_detach_all(qp);
			verbs_destroy_qp(qp);
			if (qp->wq)
				work_queue_free(to_wq(qp->wq), false);
			else
				qp_free(qp, false);
		}
		list_for_each(struct rss_table, table, &objects[RESOURCE_RSS_TABLE], object.node)
			rss_table_destroy(table);
	}
}

/* Those that no other process can import. */
static void destroy_private_objects(struct list *objects)
{
	destroy_queues(objects);
	list_for_each(struct srq, srq, &objects[RESOURCE_SRQ], object.node) {
		verbs_destroy_srq(srq);
		srq_free(srq, false);
	}
	list_for_each(struct cq, cq, &objects[RESOURCE_CQ], object.node) {
		cq_destroy(cq);
		cq_free(cq, false);
	}
	list_for_each(struct mw, mw, &objects[RESOURCE_MW], object.node)
		mw_destroy(mw);
	list_for_each(struct ah, ah, &objects[RESOURCE_AH], object.node)
		ah_destroy(ah);
	list_for_each(struct xrcd, xrcd, &objects[RESOURCE_XRCD], object.node)
		xrcd_close(xrcd);
}

static void finish_closing(struct context *context)
{
	struct list *objects = context->objects;

	list_for_each(struct mr, mr, &objects[RESOURCE_MR], object.node)
		if (mr->record)
			mr_destroy(mr);
		else
			mr_unimport(mr);
	list_for_each(struct dm, dm, &objects[RESOURCE_DM], object.node)
		if (dm->memory)
			dm_destroy(dm);
		else
			dm_unimport(dm);
	destroy_domains(objects);
	context_close(context);
}

/* As the kernel does, which keeps what can be imported until the last process has closed it. */
static int close_context(struct context *context)
{
	if (object_is_inherited(&context->object)) {
		context_close(context);
		return 0;
	}
	if (debug_settings.checks)
		lifetimes_check_leaks(context, "when its device is closed");
	destroy_private_objects(context->objects);
	if (sharing_is_imported(context))
		context_linger(context);
	else
		finish_closing(context);
	return 0;
}

void verbs_sweep_contexts(void)
{
	list_for_each(struct context, context, context_list(), node)
		if (context->lingers && !sharing_has_sharers())
			finish_closing(context);
}

EXPORT int ibv_close_device(struct ibv_context *context)
{
	return as_status(
		CONTROL(ibv_close_device, to_context(context), close_context(to_context(context))));
}

EXPORT int ibv_get_async_event(struct ibv_context *ibv_context, struct ibv_async_event *event)
{
	struct context *context = to_context(ibv_context);
	int ret = object_is_inherited(&context->object) ? LOCKED(context_enter(context)) : 0;

	return as_status(
		CALL(ibv_get_async_event, context, ret ? ret : context_get_event(context, event)));
}

EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_srq *srq = event->element.srq;
	struct ibv_wq *wq = event->element.wq;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		tokens_acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		tokens_acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		tokens_acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	case IBV_EVENT_WQ_FATAL:
		tokens_acknowledge(&wq->mutex, &wq->cond, &wq->events_completed, 1);
		break;
	default:
		break;
	}
}

/* A child gets its own copy of registered memory, so nothing needs keeping from it. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}
