/* The methods for flow rules of both kinds, their counters, and indirection tables. */
#include "front/uverbs/call.h"
#include "mlx5/flow.h"

#define MAX_SPECS 16

/* The kernel's form of each spec that the adapter has. Both forms have a value and then a mask. */
#define FILTERED(name, kernel_filter)                                                    \
	sizeof(struct ibv_flow_spec_##name), offsetof(struct ibv_flow_spec_##name, val), \
		sizeof(struct ibv_flow_##name##_filter), kernel_filter
static const struct spec_form {
	uint32_t type;
	uint8_t size, value_at, filter_bytes, kernel_filter_bytes;
} forms[] = {
	{ IBV_FLOW_SPEC_ETH, FILTERED(eth, sizeof(struct ib_uverbs_flow_eth_filter)) },
	{ IBV_FLOW_SPEC_IPV4, FILTERED(ipv4, sizeof(struct ibv_flow_ipv4_filter)) },
	{ IBV_FLOW_SPEC_IPV4_EXT, FILTERED(ipv4_ext, sizeof(struct ib_uverbs_flow_ipv4_filter)) },
	{ IBV_FLOW_SPEC_IPV6, FILTERED(ipv6, sizeof(struct ib_uverbs_flow_ipv6_filter)) },
	{ IBV_FLOW_SPEC_TCP, FILTERED(tcp_udp, sizeof(struct ib_uverbs_flow_tcp_udp_filter)) },
	{ IBV_FLOW_SPEC_UDP, FILTERED(tcp_udp, sizeof(struct ib_uverbs_flow_tcp_udp_filter)) },
	{ IBV_FLOW_SPEC_VXLAN_TUNNEL,
	  FILTERED(tunnel, sizeof(struct ib_uverbs_flow_tunnel_filter)) },
	{ IBV_FLOW_SPEC_ACTION_TAG, sizeof(struct ibv_flow_spec_action_tag) },
	{ IBV_FLOW_SPEC_ACTION_DROP, sizeof(struct ibv_flow_spec_action_drop) },
	{ IBV_FLOW_SPEC_ACTION_COUNT, sizeof(struct ibv_flow_spec_counter_action) },
};

/* libmlx5 says what a set of counters counts only with the first rule that uses it. */
static int describe_counters(const struct ucall *call, struct ibv_counters *counters)
{
	struct {
		uint32_t count, reserved;
		struct mlx5_ib_flow_counters_data data;
	} request;
	int ret = 0;

	ucall_take(call, UVERBS_ATTR_UHW_IN, &request, sizeof(request));

	const struct mlx5_ib_flow_counters_desc *points = request.data.counters_data;

	for (uint32_t i = to_counters(counters)->point_count;
	     !ret && request.count && i < request.data.ncounters; i++)
		ret = -ibv_attach_counters_point_flow(
			counters,
			&(struct ibv_counter_attach_attr){ points[i].description, points[i].index },
			NULL);
	return ret;
}

/* Gives libibverbs' own form of a spec back. The kernel's two kinds of IPv4 differ only in size. */
static int read_spec(const struct ucall *call, const uint8_t *from, size_t left,
		     struct ibv_flow_spec *spec)
{
	struct ib_uverbs_flow_spec_action_count given = { 0 };
	const struct spec_form *form = forms;

	memcpy(&given, from, min_u64(left, sizeof(given)));
	if (given.size < sizeof(given.hdr) || given.size > left)
		return refuse(-EINVAL, "spec %#x has a size of %u, and %zu bytes are left",
			      given.type, given.size, left);
	if ((given.type & ~(uint32_t)IBV_FLOW_SPEC_INNER) == IBV_FLOW_SPEC_IPV4 &&
	    given.size == sizeof(struct ib_uverbs_flow_spec_ipv4))
		given.type += IBV_FLOW_SPEC_IPV4_EXT - IBV_FLOW_SPEC_IPV4;
	while (form < forms + ARRAY_SIZE(forms) &&
	       form->type != (given.type & ~(uint32_t)IBV_FLOW_SPEC_INNER))
		form++;
	if (form == forms + ARRAY_SIZE(forms) ||
	    given.size < sizeof(given.hdr) + 2UL * form->kernel_filter_bytes)
		return refuse(-EOPNOTSUPP, "the device has no spec of type %#x", given.type);
	*spec = (struct ibv_flow_spec){ .hdr = { given.type, form->size } };
	for (size_t i = 0; i < 2; i++)
		memcpy((char *)spec + form->value_at + i * form->filter_bytes,
		       from + sizeof(given.hdr) + i * form->kernel_filter_bytes,
		       form->filter_bytes);
	if (given.type == IBV_FLOW_SPEC_ACTION_TAG)
		spec->flow_tag.tag_id = given.handle;
	if (given.type != IBV_FLOW_SPEC_ACTION_COUNT)
		return given.size;
	if (!(spec->flow_count.counters = ucall_ibv(call, U_COUNTERS, given.handle)))
		return refuse_as(-EINVAL);
	return describe_counters(call, spec->flow_count.counters) ?: given.size;
}

static int create_flow(struct ucall *call)
{
	struct ib_uverbs_create_flow request = REQUEST(call, create_flow);
	const struct ib_uverbs_flow_attr *given = &request.flow_attr;
	struct iovec bytes = ucall_input(call, UVERBS_ATTR_CORE_IN);
	struct ibv_qp *qp = ucall_ibv(call, U_QP, request.qp_handle);
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[MAX_SPECS * sizeof(struct ibv_flow_spec)];
	} rule = { { 0, given->type, 0, given->priority, given->num_of_specs, given->port,
		     given->flags } };

	if (!qp || bytes.iov_len < sizeof(request) || given->num_of_specs > MAX_SPECS)
		return qp ? refuse(-EINVAL, "a rule has %u specs, and may have %u",
				   given->num_of_specs, MAX_SPECS)
			  : refuse_as(-EINVAL);
	for (size_t i = 0, taken = sizeof(request), put = 0; i < given->num_of_specs; i++) {
		struct ibv_flow_spec spec;
		int size = read_spec(call, (const uint8_t *)bytes.iov_base + taken,
				     bytes.iov_len - taken, &spec);

		if (size < 0)
			return size;
		memcpy(rule.specs + put, &spec, spec.hdr.size);
		taken += (size_t)size;
		put += spec.hdr.size;
	}
	RESPOND(call, create_flow, .flow_handle = call->made->handle);
	return ucall_keep(call, ibv_create_flow(qp, &rule.attr));
}

static int create_counters(struct ucall *call)
{
	ucall_give_handle(call, UVERBS_ATTR_CREATE_COUNTERS_HANDLE, call->made->handle);
	return ucall_keep(
		call, ibv_create_counters(call->file->ibv, &(struct ibv_counters_init_attr){ 0 }));
}

static int read_counters(struct ucall *call)
{
	struct ibv_counters *counters =
		ucall_ibv(call, U_COUNTERS, ucall_handle(call, UVERBS_ATTR_READ_COUNTERS_HANDLE));
	struct iovec room = ucall_output(call, UVERBS_ATTR_READ_COUNTERS_BUFF);

	return counters
		       ? -ibv_read_counters(counters, room.iov_base,
					    (uint32_t)(room.iov_len / sizeof(uint64_t)),
					    (uint32_t)NUMBER(call, UVERBS_ATTR_READ_COUNTERS_FLAGS))
		       : refuse_as(-EINVAL);
}

static int create_table(struct ucall *call)
{
	uint32_t log_size = REQUEST(call, ex_create_rwq_ind_table).log_ind_tbl_size;
	struct iovec bytes = ucall_input(call, UVERBS_ATTR_CORE_IN);
	const struct ib_uverbs_ex_create_rwq_ind_table *request = bytes.iov_base;
	struct ibv_wq *queues[1 << MAX_RSS_TABLE_LOG];

	if (log_size > MAX_RSS_TABLE_LOG ||
	    bytes.iov_len < sizeof(*request) + (sizeof(uint32_t) << log_size))
		return refuse(-EINVAL,
			      "an indirection table needs a log_ind_tbl_size up to %u, not %u",
			      MAX_RSS_TABLE_LOG, log_size);
	for (uint32_t i = 0; i < 1U << log_size; i++)
		if (!(queues[i] = ucall_ibv(call, U_WQ, request->wq_handles[i])))
			return refuse_as(-EINVAL);
	RESPOND(call, ex_create_rwq_ind_table, 0,
		sizeof(struct ib_uverbs_ex_create_rwq_ind_table_resp), call->made->handle,
		call->made->handle);
	return ucall_keep(call, ibv_create_rwq_ind_table(
					call->file->ibv,
					&(struct ibv_rwq_ind_table_init_attr){ log_size, queues }));
}

/* ---- With the manual's match parameters ---- */

struct matcher {
	uint8_t mask[MATCH_BYTES];
	uint16_t priority;
	bool traps;
};

static int create_matcher(struct ucall *call)
{
	struct matcher *matcher = call->made->data = malloc(sizeof(*matcher));
	uint64_t flags = NUMBER(call, MLX5_IB_ATTR_FLOW_MATCHER_FLOW_FLAGS);

	if (!matcher)
		return refuse_memory("a matcher");
	if (process_session->subnet || flags & ~(uint64_t)IBV_FLOW_ATTR_FLAGS_DONT_TRAP ||
	    NUMBER(call, MLX5_IB_ATTR_FLOW_MATCHER_FT_TYPE) != MLX5_IB_UAPI_FLOW_TABLE_TYPE_NIC_RX)
		return refuse(
			-EOPNOTSUPP,
			"the device has only the table for the Ethernet frames that it receives");
	ucall_take(call, MLX5_IB_ATTR_FLOW_MATCHER_MATCH_MASK, matcher->mask,
		   sizeof(matcher->mask));
	matcher->priority = (uint16_t)NUMBER(call, MLX5_IB_ATTR_FLOW_MATCHER_FLOW_TYPE);
	matcher->traps = !flags;
	ucall_give_handle(call, MLX5_IB_ATTR_FLOW_MATCHER_CREATE_HANDLE, call->made->handle);
	return flow_check_mask(matcher->mask);
}

static struct fw_object *find_devx(const struct ucall *call, uint64_t handle, enum fw_kind kind)
{
	const struct uobject *object = uobject_find(call->file, U_DEVX, handle);

	return object && object->fw->kind == kind
		       ? object->fw
		       : refuse(NULL, "the DEVX object of handle %#" PRIx64 " is no %s", handle,
				fw_kind_name(kind));
}

static int read_actions(const struct ucall *call, struct flow_entry *entry)
{
	uint64_t flags = NUMBER(call, MLX5_IB_ATTR_CREATE_FLOW_FLAGS);
	struct fw_object *found;
	int ret = 0;

	entry->tag = (uint32_t)NUMBER(call, MLX5_IB_ATTR_CREATE_FLOW_TAG);
	entry->target = to_qp(ucall_optional(call, U_QP, MLX5_IB_ATTR_CREATE_FLOW_DEST_QP, &ret));
	if (ucall_attr(call, MLX5_IB_ATTR_CREATE_FLOW_ARR_FLOW_ACTIONS))
		return refuse(-EOPNOTSUPP, "the device cannot change a frame's headers");
	if (ucall_attr(call, MLX5_IB_ATTR_CREATE_FLOW_DEST_DEVX)) {
		if (!(found = find_devx(call,
					ucall_handle(call, MLX5_IB_ATTR_CREATE_FLOW_DEST_DEVX),
					FW_TIR)))
			return refuse_as(-EINVAL);
		entry->target = &container_of(found, struct fw_tir, object)->qp;
	}
	if (ucall_attr(call, MLX5_IB_ATTR_CREATE_FLOW_ARR_COUNTERS_DEVX)) {
		if (!(found = find_devx(call,
					NUMBER(call, MLX5_IB_ATTR_CREATE_FLOW_ARR_COUNTERS_DEVX),
					FW_FLOW_COUNTER)))
			return refuse_as(-EINVAL);
		entry->counter = container_of(found, struct fw_flow_counter, object);
	}
	/* A frame that misses the root table has nowhere else to go, so that drops it too. */
	return ret
		       ?: !entry->target == !flags
			  ? refuse(-EINVAL, "a flow needs either a destination or a drop")
			  : 0;
}

static int create_matched_flow(struct ucall *call)
{
	const struct uobject *object = uobject_find(
		call->file, U_MATCHER, ucall_handle(call, MLX5_IB_ATTR_CREATE_FLOW_MATCHER));
	uint8_t value[MATCH_BYTES];

	if (!object)
		return refuse_as(-EINVAL);

	const struct matcher *matcher = object->data;
	struct flow_entry entry = { matcher->mask, value, matcher->priority, matcher->traps };

	ucall_take(call, MLX5_IB_ATTR_CREATE_FLOW_MATCH_VALUE, value, sizeof(value));
	ucall_give_handle(call, MLX5_IB_ATTR_CREATE_FLOW_HANDLE, call->made->handle);
	return read_actions(call, &entry)
		       ?: LOCKED(flow_create(&process_firmware, ucall_context(call), &entry,
					     &call->made->fw));
}

const struct method flow_methods[] = {
	{ WRITTEN, IB_USER_VERBS_EX_CMD_CREATE_FLOW, create_flow, VERB_ibv_create_flow, U_FLOW },
	{ UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_CREATE, create_counters,
	  VERB_ibv_create_counters, U_COUNTERS, 1 },
	{ UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_READ, read_counters,
	  VERB_ibv_read_counters, MAKES_NOTHING, 3 },
	{ WRITTEN, IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, create_table,
	  VERB_ibv_create_rwq_ind_table, U_TABLE },
	{ MLX5_IB_OBJECT_FLOW_MATCHER, MLX5_IB_METHOD_FLOW_MATCHER_CREATE, create_matcher,
	  VERB_mlx5dv_create_flow_matcher, U_MATCHER, 0, 6 },
	{ UVERBS_OBJECT_FLOW, MLX5_IB_METHOD_CREATE_FLOW, create_matched_flow,
	  VERB_mlx5dv_create_flow, U_FLOW, 0, 10 },
	{ 0 },
};
