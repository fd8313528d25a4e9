/* The methods for a context, and for what a device and its ports say of themselves. */
#include "front/uverbs/call.h"
#include "mlx5/queues.h"

#define MAX_COMPRESSED_CQES 64
/* Older headers lack it. */
#define UPDATES_MKEY_TAG (1U << 5)

static uint32_t ring_limit(uint32_t limit)
{
	return (uint32_t)min_u64(pow2_ceil(limit + 1) / 2, 1U << MAX_LOG_RING);
}

/* With no BlueFlame, a doorbell is one store. Each queue pair is then given a UAR by its number. */
static void describe_context(struct ucall *call, uint16_t id)
{
	struct context *context = ucall_context(call);
	const struct limits *limits = session_limits(process_session);
	uint32_t null_key = (uint32_t)LOCKED((int)fw_null_key(&process_hca, context->device));
	struct mlx5_ib_alloc_ucontext_resp response = {
		.qp_tab_size = (uint32_t)pow2_ceil(limits->objects[RESOURCE_QP]),
		.cache_line_size = CACHE_LINE,
		.max_sq_desc_sz = MAX_WQE_BYTES + SEGMENT_BYTES,
		.max_rq_desc_sz = MAX_RECEIVE_WQE_BYTES,
		.max_send_wqebb = 1U << MAX_LOG_RING,
		.max_recv_wr = (uint32_t)max_u64(ring_limit(limits->qp_wr), MAX_RECEIVE_WQE_BYTES),
		.max_srq_recv_wr = ring_limit(limits->srq_wr),
		.num_ports = (uint16_t)context_device(context)->port_count,
		.comp_mask =
			(uint32_t)MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_SQD2RTS | UPDATES_MKEY_TAG |
			(null_key ? (uint32_t)MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_DUMP_FILL_MKEY : 0),
		.response_length = sizeof(response),
		.cqe_version = 1,
		.cmds_supp_uhw =
			MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		.eth_min_inline = MLX5_USER_INLINE_MODE_NONE,
		.clock_info_versions = 1 << MLX5_IB_CLOCK_INFO_V1,
		.dump_fill_mkey = null_key,
	};

	GIVE(call, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, call->file->ibv->num_comp_vectors);
	GIVE(call, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT,
	     (uint64_t){ IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS });
	GIVE(call, id, response);
}

static int get_context(struct ucall *call)
{
	describe_context(call, UVERBS_ATTR_UHW_OUT);
	return 0;
}

static int query_context(struct ucall *call)
{
	describe_context(call, MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX);
	return 0;
}

static int open_async_events(struct ucall *call)
{
	int fd = call->file->ibv->async_fd;

	if (uobject_of_fd(fd))
		return refuse(-EOPNOTSUPP, "a context has one descriptor for its events");
	ucall_give_handle(call, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, (uint64_t)fd);
	return uobject_set_fd(call->made, fd);
}

static struct ib_uverbs_query_device_resp describe_device(const struct ibv_device_attr *attr)
{
#define SAME(field) \
	.field = (__typeof__(((struct ib_uverbs_query_device_resp *)0)->field))attr->field
	return (struct ib_uverbs_query_device_resp){
		.fw_ver = (uint64_t)MLX5_FIRMWARE_MAJOR << 32 | MLX5_FIRMWARE_MINOR << 16 |
			  MLX5_FIRMWARE_BUILD,
		.vendor_id = models[MODEL_MLX5].vendor_id,
		.vendor_part_id = models[MODEL_MLX5].part_id,
		.device_cap_flags = attr->device_cap_flags & ~(uint32_t)IBV_DEVICE_SRQ_RESIZE,
		.max_qp_wr = ring_limit((uint32_t)attr->max_qp_wr),
		.max_srq_wr = ring_limit((uint32_t)attr->max_srq_wr) - 1,
		.max_cqe = (uint32_t)pow2_ceil((uint64_t)attr->max_cqe + 2) / 2 - 1,
		SAME(node_guid),
		SAME(sys_image_guid),
		SAME(max_mr_size),
		SAME(page_size_cap),
		SAME(hw_ver),
		SAME(max_qp),
		SAME(max_sge),
		SAME(max_sge_rd),
		SAME(max_cq),
		SAME(max_mr),
		SAME(max_pd),
		SAME(max_qp_rd_atom),
		SAME(max_res_rd_atom),
		SAME(max_qp_init_rd_atom),
		SAME(atomic_cap),
		SAME(max_mw),
		SAME(max_mcast_grp),
		SAME(max_mcast_qp_attach),
		SAME(max_total_mcast_qp_attach),
		SAME(max_ah),
		SAME(max_srq),
		SAME(max_srq_sge),
		SAME(max_pkeys),
		SAME(local_ca_ack_delay),
		SAME(phys_port_cnt),
	};
#undef SAME
}

static int query_device(struct ucall *call)
{
	struct ibv_device_attr_ex attr;
	int ret = -ibv_query_device_ex(call->file->ibv, NULL, &attr);

	if (ret)
		return ret;

	struct ib_uverbs_query_device_resp base = describe_device(&attr.orig_attr);
	bool is_ethernet = !process_session->subnet;

	RESPOND(call, ex_query_device, base,
		.response_length =
			(uint32_t)min_u64(sizeof(struct ib_uverbs_ex_query_device_resp),
					  ucall_output(call, UVERBS_ATTR_CORE_OUT).iov_len),
		{ attr.odp_caps.general_caps,
		  { attr.odp_caps.per_transport_caps.rc_odp_caps,
		    attr.odp_caps.per_transport_caps.uc_odp_caps,
		    attr.odp_caps.per_transport_caps.ud_odp_caps } },
		attr.completion_timestamp_mask, attr.hca_core_clock, base.device_cap_flags,
		{ attr.rss_caps.supported_qpts, attr.rss_caps.max_rwq_indirection_tables,
		  attr.rss_caps.max_rwq_indirection_table_size },
		attr.max_wq_type_rq, attr.raw_packet_caps,
		.cq_moderation_caps = { attr.cq_mod_caps.max_cq_count,
					attr.cq_mod_caps.max_cq_period },
		attr.max_dm_size, attr.xrc_odp_caps);
	GIVE(call, UVERBS_ATTR_UHW_OUT,
	     (struct mlx5_ib_query_device_resp){
		     .response_length = sizeof(struct mlx5_ib_query_device_resp),
		     .tso_caps = { is_ethernet ? attr.tso_caps.max_tso : 0,
				   is_ethernet ? attr.tso_caps.supported_qpts : 0 },
		     .rss_caps = { attr.rss_caps.rx_hash_fields_mask,
				   attr.rss_caps.rx_hash_function },
		     .cqe_comp_caps = { MAX_COMPRESSED_CQES,
					MLX5_IB_CQE_RES_FORMAT_HASH | MLX5_IB_CQE_RES_FORMAT_CSUM |
						MLX5_IB_CQE_RES_FORMAT_CSUM_STRIDX },
		     .flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_COMP |
			      MLX5_IB_QUERY_DEV_RESP_FLAGS_CQE_128B_PAD,
		     .dci_streams_caps = { MAX_LOG_STREAMS, MAX_LOG_STREAMS } });
	return 0;
}

static int query_port(struct ucall *call)
{
	/* Older headers end both structures before the extended speed. */
	struct {
		struct ib_uverbs_query_port_resp base;
		uint16_t flags2, reserved;
		uint32_t speed;
	} response;
	union {
		struct ibv_port_attr attr;
		uint32_t words[offsetof(struct ibv_port_attr, port_cap_flags2) / sizeof(uint32_t) +
			       2];
	} port;
	const struct ibv_port_attr *attr = &port.attr;
	uint8_t number = (uint8_t)NUMBER(call, UVERBS_ATTR_QUERY_PORT_PORT_NUM);
	int ret = -verbs_get_ctx(call->file->ibv)
			   ->query_port(call->file->ibv, number, &port.attr, sizeof(port));

	if (ret)
		return ret;
	response = (__typeof__(response)){ { attr->port_cap_flags,
					     1U << MAX_LOG_MESSAGE,
					     attr->bad_pkey_cntr,
					     attr->qkey_viol_cntr,
					     (uint32_t)attr->gid_tbl_len,
					     attr->pkey_tbl_len,
					     attr->lid,
					     attr->sm_lid,
					     (uint8_t)attr->state,
					     (uint8_t)attr->max_mtu,
					     (uint8_t)attr->active_mtu,
					     attr->lmc,
					     attr->max_vl_num,
					     attr->sm_sl,
					     attr->subnet_timeout,
					     attr->init_type_reply,
					     attr->active_width,
					     attr->active_speed,
					     attr->phys_state,
					     attr->link_layer,
					     attr->flags },
					   attr->port_cap_flags2,
					   .speed = port.words[ARRAY_SIZE(port.words) - 1] };
	GIVE(call, UVERBS_ATTR_QUERY_PORT_RESP, response);
	return 0;
}

/* It has no embedded switch to tell of. */
static int query_switch_port(struct ucall *call)
{
	if (!context_port(ucall_context(call),
			  (uint32_t)NUMBER(call, MLX5_IB_ATTR_QUERY_PORT_PORT_NUM)))
		return refuse_as(-EINVAL);
	GIVE(call, MLX5_IB_ATTR_QUERY_PORT, (uint64_t){ 0 });
	return 0;
}

static int query_gid(struct ucall *call)
{
	struct ibv_gid_entry entry;
	int ret = -ibv_query_gid_ex(
		call->file->ibv, (uint32_t)NUMBER(call, UVERBS_ATTR_QUERY_GID_ENTRY_PORT),
		(uint32_t)NUMBER(call, UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX), &entry,
		(uint32_t)NUMBER(call, UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS));

	if (!ret)
		GIVE(call, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, entry);
	return ret;
}

static int query_gid_table(struct ucall *call)
{
	struct iovec room = ucall_output(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
	size_t entry_size = NUMBER(call, UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE);
	ssize_t count = _ibv_query_gid_table(
		call->file->ibv, room.iov_base, entry_size ? room.iov_len / entry_size : 0,
		(uint32_t)NUMBER(call, UVERBS_ATTR_QUERY_GID_TABLE_FLAGS), entry_size);

	if (count < 0)
		return (int)count;
	GIVE(call, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count);
	return 0;
}

const struct method device_methods[] = {
	{ UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, get_context, VERB_ibv_open_device,
	  MAKES_NOTHING, 2, 2 },
	{ UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_CONTEXT, query_context, VERB_ibv_import_device,
	  MAKES_NOTHING, 2, 1 },
	{ UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, open_async_events,
	  VERB_ibv_open_device, U_ASYNC_EVENTS, 1 },
	{ WRITTEN, IB_USER_VERBS_CMD_QUERY_DEVICE, query_device, VERB_ibv_query_device,
	  MAKES_NOTHING },
	{ UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, query_port, VERB_ibv_query_port,
	  MAKES_NOTHING, 2 },
	{ UVERBS_OBJECT_DEVICE, MLX5_IB_METHOD_QUERY_PORT, query_switch_port,
	  VERB_mlx5dv_query_port, MAKES_NOTHING, 0, 2 },
	{ UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, query_gid, VERB_ibv_query_gid,
	  MAKES_NOTHING, 4 },
	{ UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE, query_gid_table,
	  VERB_ibv_query_gid_table, MAKES_NOTHING, 4 },
	{ 0 },
};
