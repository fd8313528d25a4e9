#include "front/verbs/query.h"

#include "front/verbs/verbs.h"

#include "hca/tag_match.h"

#include "abi/identity.h"
#include "hca/request.h"
#include "util/os.h"

/* The part of the port's attributes that programs built before the extended API have room for. */
#define OLD_PORT_ATTR_BYTES offsetof(struct ibv_port_attr, port_cap_flags2)

/* Older headers end before this field. */
#define ACTIVE_SPEED_EX_OFFSET (OLD_PORT_ATTR_BYTES + 4)

/* libibverbs declares this for its own tools, outside its public header. */
enum sysfs_gid_type { SYSFS_GID_IB_OR_ROCE_V1, SYSFS_GID_ROCE_V2 };
EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
			      enum sysfs_gid_type *type);

static const struct link_traits *link_traits(void)
{
	return fabric_link(process_session->fabric);
}

static int enter(struct ibv_context *context)
{
	return LOCKED(context_enter(to_context(context)));
}

static int check_request(uint32_t flags, size_t size, size_t least_size)
{
	if (flags)
		return refuse(-EINVAL, "the flags or comp_mask are %#x, and must be 0", flags);
	return size < least_size
		       ? refuse(-EINVAL, "the result has room for %zu bytes, and needs %zu", size,
				least_size)
		       : 0;
}

static int check_index(uint32_t index, uint32_t count)
{
	return index < count ? 0
			     : refuse(-EINVAL, "the index is %d, and the table has %u entries",
				      (int)index, count);
}

static int find_port(struct ibv_context *context, uint32_t number, struct port **port)
{
	return enter(context)
		       ?: (*port = context_port(to_context(context), number)) ? 0
									      : refuse_as(-EINVAL);
}

/* The caller's structure may be older and shorter than ours, or newer and longer. */
static void copy_out(void *to, size_t size, const void *from, size_t our_size)
{
	memset(to, 0, size);
	memcpy(to, from, min_u64(size, our_size));
}

static void describe_device(const struct device *device, struct ibv_device_attr *attr)
{
	const struct limits *limits = session_limits(process_session);
	struct node_facts node = identity_node(process_session->subnet, device);

	*attr = (struct ibv_device_attr){
		.fw_ver = FIRMWARE_VERSION,
		.node_guid = device->guid,
		.sys_image_guid = htobe64(field_get64(node.info, NODE_SYSTEM_GUID)),
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~(os_page_size() - 1),
		.vendor_id = field_get(node.info, NODE_VENDOR_ID),
		.vendor_part_id = field_get(node.info, NODE_DEVICE_ID),
		.hw_ver = HARDWARE_VERSION,
		.max_qp = (int)limits->objects[RESOURCE_QP],
		.max_qp_wr = (int)limits->qp_wr,
		.device_cap_flags = link_traits()->device_capabilities,
		.max_sge = (int)limits->sge,
		.max_sge_rd = (int)limits->sge,
		.max_cq = (int)limits->objects[RESOURCE_CQ],
		.max_cqe = (int)limits->cqe,
		.max_mr = (int)limits->objects[RESOURCE_MR],
		.max_pd = (int)limits->objects[RESOURCE_PD],
		.max_qp_rd_atom = (int)limits->rd_atomic,
		.max_res_rd_atom = (int)(limits->rd_atomic * limits->objects[RESOURCE_QP]),
		.max_qp_init_rd_atom = (int)limits->rd_atomic,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mw = (int)limits->objects[RESOURCE_MW],
		.max_mcast_grp = (int)limits->groups,
		.max_mcast_qp_attach = (int)limits->group_qps,
		.max_total_mcast_qp_attach = (int)(limits->groups * limits->group_qps),
		.max_ah = (int)limits->objects[RESOURCE_AH],
		.max_srq = (int)limits->objects[RESOURCE_SRQ],
		.max_srq_wr = (int)limits->srq_wr,
		.max_srq_sge = (int)limits->sge,
		.max_pkeys = (uint16_t)link_traits()->pkey_count,
		.local_ca_ack_delay = ACK_DELAY,
		.phys_port_cnt = (uint8_t)device->port_count,
	};
	if (link_traits()->reads_into_one_sge)
		attr->max_sge_rd = 1;
	if (link_has_qp_type(link_traits(), IBV_QPT_UD))
		return;
	attr->max_ah = attr->max_mcast_grp = attr->max_mcast_qp_attach = 0;
	attr->max_total_mcast_qp_attach = 0;
}

static void describe_extensions(struct ibv_device_attr_ex *attr)
{
	enum {
		SENDS = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
		ALL = SENDS | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC,
	};
	const struct limits *limits = session_limits(process_session);

	attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags;
	attr->phys_port_cnt_ex = attr->orig_attr.phys_port_cnt;
	attr->odp_caps =
		(struct ibv_odp_caps){ IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT, { ALL } };
	attr->completion_timestamp_mask = UINT64_MAX;
	attr->hca_core_clock = NS_PER_MS; /* in kHz */
	attr->cq_mod_caps = (struct ibv_cq_moderation_caps){ UINT16_MAX, UINT16_MAX };
	attr->max_dm_size = limits->objects[RESOURCE_DM];
	attr->tso_caps =
		(struct ibv_tso_caps){ MAX_TSO_BYTES, QP_TYPE_BIT(frame_qp_type(process_session)) };
	attr->rss_caps =
		(struct ibv_rss_caps){ QP_TYPE_BIT(frame_qp_type(process_session)),
				       limits->objects[RESOURCE_RSS_TABLE], 1 << MAX_RSS_TABLE_LOG,
				       TOEPLITZ_FIELDS, IBV_RX_HASH_FUNC_TOEPLITZ };
	attr->max_wq_type_rq = limits->objects[RESOURCE_QP];
	if (link_has_qp_type(link_traits(), IBV_QPT_RAW_PACKET))
		attr->raw_packet_caps =
			IBV_RAW_PACKET_CAP_CVLAN_STRIPPING | IBV_RAW_PACKET_CAP_IP_CSUM;
	if (link_has_qp_type(link_traits(), IBV_QPT_UC))
		attr->odp_caps.per_transport_caps.uc_odp_caps = SENDS | IBV_ODP_SUPPORT_WRITE;
	if (link_has_qp_type(link_traits(), IBV_QPT_UD))
		attr->odp_caps.per_transport_caps.ud_odp_caps = SENDS;
	if (link_has_qp_type(link_traits(), IBV_QPT_XRC_RECV))
		attr->xrc_odp_caps = ALL & ~IBV_ODP_SUPPORT_RECV;
	if (limits->tags && link_traits()->has_tag_matching)
		attr->tm_caps = (struct ibv_tm_caps){ MAX_RENDEZVOUS_BYTES, limits->tags,
						      IBV_TM_CAP_RC, limits->tag_ops, MAX_TAG_SGE };
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	int ret =
		CALL(ibv_query_rt_values_ex, to_context(context),
		     values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK
			     ? refuse(-EINVAL, "comp_mask %#x has unknown bits", values->comp_mask)
			     : 0);

	if (ret)
		return as_errno(ret);
	/* As on mlx5, all the ticks are in the one field. */
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ 0, (long)os_now_ns() };
	return 0;
}

static int query_device_ex(struct ibv_context *context,
			   const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	struct ibv_device_attr_ex own = { 0 };
	int ret = CALL(ibv_query_device, to_context(context),
		       check_request(input ? input->comp_mask : 0, size, sizeof(own.orig_attr))
			       ? refuse_as(-EINVAL)
			       : enter(context));

	if (ret)
		return as_errno(ret);
	describe_device(context_device(to_context(context)), &own.orig_attr);
	describe_extensions(&own);
	copy_out(attr, size, &own, sizeof(own));
	return 0;
}

EXPORT int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int ret = CALL(ibv_query_device, to_context(context), enter(context));

	if (!ret)
		describe_device(context_device(to_context(context)), device_attr);
	return as_errno(ret);
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
		      size_t size)
{
	struct port *port = NULL;
	int ret = CALL(ibv_query_port, to_context(context), find_port(context, number, &port));

	if (ret)
		return as_errno(ret);

	struct port_facts facts =
		identity_port(process_session->fabric, process_session->subnet, port);
	const uint8_t *info = facts.info;
	uint8_t speed = link_rate_of(info).speed;
	struct ibv_port_attr own = {
		.state = (enum ibv_port_state)field_get(info, PORT_STATE),
		.max_mtu = IBV_MTU_4096,
		.active_mtu = (enum ibv_mtu)field_get(info, PORT_MTU),
		.gid_tbl_len = (int)link_traits()->gid_count,
		.port_cap_flags = field_get(info, PORT_CAPABILITIES),
		.max_msg_sz = MAX_MESSAGE_BYTES,
		.bad_pkey_cntr = field_get(info, PORT_P_KEY_VIOLATIONS),
		.qkey_viol_cntr = field_get(info, PORT_Q_KEY_VIOLATIONS),
		.pkey_tbl_len = (uint16_t)link_traits()->pkey_count,
		.lid = (uint16_t)field_get(info, PORT_LID),
		.sm_lid = (uint16_t)field_get(info, PORT_SM_LID),
		.lmc = (uint8_t)field_get(info, PORT_LMC),
		.max_vl_num = (uint8_t)field_get(info, PORT_VL_CAPABILITY),
		.sm_sl = (uint8_t)field_get(info, PORT_SM_SL),
		.subnet_timeout = (uint8_t)field_get(info, PORT_SUBNET_TIMEOUT),
		.init_type_reply = (uint8_t)field_get(info, PORT_INIT_REPLY),
		.active_width = (uint8_t)field_get(info, PORT_WIDTH),
		.active_speed = (uint8_t)(1U << min_u64(speed, NDR)),
		.phys_state = (uint8_t)field_get(info, PORT_PHYSICAL_STATE),
		.link_layer = link_traits()->link_layer,
		.flags = link_traits()->port_flags,
		.port_cap_flags2 = (uint16_t)field_get(info, PORT_CAPABILITIES_2),
	};

	copy_out(attr, size, &own, sizeof(own));
	if (size >= ACTIVE_SPEED_EX_OFFSET + sizeof(uint32_t))
		memcpy((char *)attr + ACTIVE_SPEED_EX_OFFSET, &(uint32_t){ 1U << speed },
		       sizeof(uint32_t));
	return 0;
}

EXPORT int ibv_query_port(struct ibv_context *context, uint8_t port_num,
			  struct _compat_ibv_port_attr *port_attr)
{
	return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
			  OLD_PORT_ATTR_BYTES);
}

/* Returns -ENODATA for an empty entry, which is filled in all the same. */
static int read_gid(struct ibv_context *context, uint32_t number, uint32_t index,
		    struct ibv_gid_entry *entry)
{
	struct port *port;
	int ret = find_port(context, number, &port);

	if (ret || (ret = check_index(index, link_traits()->gid_count)))
		return ret;

	struct gid_entry shown = fabric_gid(process_session->fabric, port, index);

	*entry = (struct ibv_gid_entry){ shown.gid, index, number, link_traits()->gid_type,
					 shown.ifindex };
	return gid_is_empty(&entry->gid) ? refuse(-ENODATA, "the entry is empty") : 0;
}

EXPORT int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index,
			 union ibv_gid *gid)
{
	struct ibv_gid_entry entry = { 0 };
	int ret = CALL(ibv_query_gid, to_context(context),
		       read_gid(context, port_num, (uint32_t)index, &entry));

	if (ret && ret != -ENODATA)
		return as_status(ret);
	*gid = entry.gid;
	return 0;
}

int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned int index,
		       enum sysfs_gid_type *type)
{
	struct ibv_gid_entry entry = { 0 };
	int ret = CALL(ibv_query_gid, to_context(context),
		       read_gid(context, port_num, index, &entry));

	if (ret && ret != -ENODATA)
		return as_status(ret);
	*type = ret || entry.gid_type == IBV_GID_TYPE_IB ? SYSFS_GID_IB_OR_ROCE_V1
							 : SYSFS_GID_ROCE_V2;
	return 0;
}

EXPORT int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
			     struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry own;
	int ret = CALL(ibv_query_gid, to_context(context),
		       check_request(flags, entry_size, sizeof(own))
			       ? refuse_as(-EINVAL)
			       : read_gid(context, port_num, gid_index, &own));

	if (!ret)
		copy_out(entry, entry_size, &own, sizeof(own));
	return as_errno(ret);
}

static int read_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
			  size_t max_entries, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry own;
	size_t count = 0;
	int ret = check_request(flags, entry_size, sizeof(own));

	if (ret || (ret = enter(context)))
		return ret;
	for (uint32_t number = 1; number <= context_device(to_context(context))->port_count;
	     number++) {
		for (uint32_t index = 0; index < GID_TABLE_SIZE; index++) {
			if (read_gid(context, number, index, &own))
				continue;
			if (count == max_entries)
				return refuse(-EINVAL,
					      "the device has more GIDs than max_entries, %zu",
					      max_entries);
			copy_out((char *)entries + count++ * entry_size, entry_size, &own,
				 sizeof(own));
		}
	}
	return (int)count;
}

EXPORT ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				    size_t max_entries, uint32_t flags, size_t entry_size)
{
	int ret = CALL(ibv_query_gid_table, to_context(context),
		       read_gid_table(context, entries, max_entries, flags, entry_size));

	return ret < 0 ? -as_errno(ret) : ret;
}

static int read_pkey(struct ibv_context *context, uint8_t number, uint32_t index, __be16 *pkey)
{
	struct port *port;
	int ret = find_port(context, number, &port);

	if (!ret && !(ret = check_index(index, link_traits()->pkey_count)))
		*pkey = htobe16(identity_pkey(process_session->subnet, port, index));
	return ret;
}

EXPORT int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	return as_status(CALL(ibv_query_pkey, to_context(context),
			      read_pkey(context, port_num, (uint32_t)index, pkey)));
}

static int find_pkey(struct ibv_context *context, uint8_t number, uint16_t pkey)
{
	struct port *port;
	int ret = find_port(context, number, &port);

	for (uint32_t index = 0; !ret && index < link_traits()->pkey_count; index++)
		if (identity_pkey(process_session->subnet, port, index) == pkey)
			return (int)index;
	return ret ?: refuse(-ENOENT, "port %u has no P_Key %#x", number, pkey);
}

EXPORT int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	int ret = CALL(ibv_get_pkey_index, to_context(context),
		       find_pkey(context, port_num, be16toh(pkey)));

	return ret < 0 ? as_status(ret) : ret;
}

static int find_mac(struct ibv_context *context, const union ibv_gid *gid, uint8_t mac[6])
{
	int ret = enter(context);
	uint16_t port = ret ? 0 : fabric_find_port(process_session->fabric, gid);

	if (port)
		memcpy(mac, fabric_port(process_session->fabric, port)->mac, ETHERNET_LL_SIZE);
	return ret
		       ?: port ? 0
			       : refuse(-EHOSTUNREACH, "no port of this fabric has the GID %s",
					gid_to_text(gid).text);
}

EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
				       uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	if (vid)
		*vid = 0xffff; /* no VLAN */
	return -as_errno(CALL(ibv_resolve_eth_l2_from_gid, to_context(context),
			      find_mac(context, &attr->grh.dgid, eth_mac)));
}

void verbs_add_query_ops(struct verbs_context *verbs)
{
	verbs->query_port = query_port;
	verbs->query_rt_values = query_rt_values;
	verbs->query_device_ex = query_device_ex;
}
