/* Finding and opening devices. */

#include "diag/stack.h"
#include "front/interpose/libc_calls.h"
#include "front/interpose/symbols.h"
#include "front/verbs/context.h"
#include "front/verbs/cq.h"
#include "front/verbs/extensions.h"
#include "front/verbs/memory.h"
#include "front/verbs/qp.h"
#include "front/verbs/query.h"
#include "front/verbs/send.h"
#include "front/verbs/srq.h"
#include "front/verbs/steering.h"
#include "hca/sharing.h"
#include "proto/crc.h"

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
	const struct device *device = &process_session->fabric->devices[index];
	struct ibv_device *ibv = &listed->ibv;

	listed->guid = device->guid;
	listed->index = index;
	ibv->node_type = fabric_link(process_session->fabric)->node_type;
	ibv->transport_type = fabric_link(process_session->fabric)->transport_type;
	snprintf(ibv->name, sizeof(ibv->name), "%s",
		 model_device_name(process_model, device->name).text);
	snprintf(ibv->dev_name, sizeof(ibv->dev_name), "uverbs%u",
		 index - process_session->devices.first);
	snprintf(ibv->dev_path, sizeof(ibv->dev_path), "/sys/class/infiniband_verbs/uverbs%u",
		 index - process_session->devices.first);
	snprintf(ibv->ibdev_path, sizeof(ibv->ibdev_path), "/sys/class/infiniband/%s", ibv->name);
}

static int list_devices(struct ibv_device **list, int *count)
{
	int ret = session_connect(process_session);

	if (ret == -ENOENT && session_directory() && control_is_anothers(session_directory())) {
		explain("the fabric is another user's, and the descriptor that 'softhca run' hands "
			"down has been closed");
		tell(process_session, "ibv_get_device_list finds no device");
	}
	/* A fabric that has ended is a host with no adapters. */
	if (ret == -ENOENT || ret == -ECONNREFUSED || process_session->lost)
		return 0;
	if (ret)
		return refuse_system(ret, "reach the fabric");
	if (debugging(process_session)) {
		ret = calls_enter_device(process_session, VERB_ibv_get_device_list, ANY_DEVICE, 0);
		calls_leave(process_session, VERB_ibv_get_device_list, ret);
	}
	if (ret)
		return ret;
	for (uint32_t i = 0; i < process_session->devices.count; i++) {
		if (!devices[i].guid)
			describe(&devices[i], process_session->devices.first + i);
		if (device_is_for_programs(&process_session->fabric->devices[devices[i].index]))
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
	calls_refuse(process_session, VERB_ibv_get_device_list, NULL, ret);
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
	struct ibv_device *device = &devices[index - process_session->devices.first].ibv;
	struct context_handle *context = NULL;

	libc_calls_follow();
	if (debug_settings.checks) {
		stack_start();
		crc_accelerate();
	}

	int ret = CALL_FOR_DEVICE(VERB_ibv_open_device, (int32_t)index,
				  LOCKED(context_open(device, index, imported_fd, &context)));

	if (ret)
		return as_object(ret, NULL);
	if (process_model == MODEL_SOFTHCA)
		context->verbs.priv = borrow_private_ops(device);
	verbs_add_query_ops(&context->verbs);
	verbs_add_memory_ops(&context->verbs);
	verbs_add_cq_ops(&context->verbs);
	verbs_add_qp_ops(&context->verbs);
	verbs_add_srq_ops(&context->verbs);
	verbs_add_send_ops(&context->verbs);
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

	int ret = CALL_FOR_DEVICE(
		VERB_ibv_import_device, ANY_DEVICE,
		LOCKED(process_start() ?: sharing_join(process_session, cmd_fd, &index)));

	return ret ? as_object(ret, NULL) : open_context(index, cmd_fd);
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
