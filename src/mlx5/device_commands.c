/* The commands that ask about the device and its ports. */
#include "abi/identity.h"
#include "mlx5/capabilities.h"
#include "mlx5/command.h"
#include "mlx5/queues.h"
#include "proto/attributes.h"

/* clang-format off */
static void describe_limits(uint8_t *page, const struct limits *limits)
{
	unsigned log_reads = log2_floor(limits->rd_atomic), log_qps = log2_floor(limits->objects[RESOURCE_QP]);

	PUT(page,
	    IS(log_dma_mmo_max_size, 0x6b, 5, MAX_LOG_COPY),
	    IS(log_max_srq_sz, 0x80, 8, min_u64(log2_floor(limits->srq_wr), MAX_LOG_RING)),
	    IS(log_max_qp_sz, 0x88, 8, log2_floor(limits->qp_wr)),
	    IS(log_max_qp, 0x9b, 5, log_qps),
	    IS(log_max_srq, 0xab, 5, log2_floor(limits->objects[RESOURCE_SRQ])),
	    IS(log_max_cq_sz, 0xc8, 8, log2_floor(limits->cqe + 1)),
	    IS(log_max_cq, 0xdb, 5, log2_floor(limits->objects[RESOURCE_CQ])),
	    IS(log_max_mkey, 0xea, 6, log2_floor(limits->objects[RESOURCE_MR])),
	    IS(max_indirection, 0x100, 8, 4),
	    IS(log_max_mrw_sz, 0x109, 7, 64),
	    IS(log_max_klm_list_size, 0x11a, 6, log2_floor(limits->layout_entries)),
	    IS(log_max_ra_req_dc, 0x12a, 6, log_reads),
	    IS(log_max_ra_res_dc, 0x13a, 6, log_reads),
	    IS(log_max_ra_req_qp, 0x14a, 6, log_reads),
	    IS(log_max_ra_res_qp, 0x15a, 6, log_reads),
	    IS(log_max_msg, 0x1c3, 5, MAX_LOG_MESSAGE),
	    IS(log_pg_sz, 0x258, 8, 12),
	    IS(max_wqe_sz_sq, 0x290, 16, MAX_WQE_BYTES + SEGMENT_BYTES),
	    IS(max_wqe_sz_rq, 0x2b0, 16, MAX_RECEIVE_WQE_BYTES),
	    IS(max_wqe_sz_sq_dc, 0x2d0, 16, MAX_WQE_BYTES + SEGMENT_BYTES),
	    IS(log_max_pd, 0x32b, 5, log2_floor(limits->objects[RESOURCE_PD])),
	    IS(log_max_rmp, 0x383, 5, log2_floor(limits->objects[RESOURCE_SRQ])),
	    IS(log_max_stride_sz_rq, 0x3a3, 5, log2_ceil(MAX_RECEIVE_WQE_BYTES)),
	    IS(log_min_stride_sz_rq, 0x3ab, 5, log2_ceil(SEGMENT_BYTES)),
	    IS(log_max_stride_sz_sq, 0x3b3, 5, log2_ceil(BASIC_BLOCK_BYTES)),
	    IS(log_min_stride_sz_sq, 0x3bb, 5, log2_ceil(BASIC_BLOCK_BYTES)),
	    IS(log_max_wq_sz, 0x3db, 5, log2_floor(limits->qp_wr)),
	    IS(log_max_dci_stream_channels, 0x58b, 5, MAX_LOG_STREAMS),
	    IS(log_max_dci_errored_streams, 0x593, 5, MAX_LOG_STREAMS));
}

static void describe_ethernet_objects(uint8_t *page, const struct limits *limits)
{
	unsigned log_qps = log2_floor(limits->objects[RESOURCE_QP]);

	PUT(page,
	    HAS(rts2rts_qp_udp_sport, 0x151), HAS(nic_flow_table, 0x1a6), IS(port_type, 0x1b6, 2, 1),
	    HAS(eth_net_offloads, 0x21c), HAS(roce, 0x21d),
	    IS(log_max_transport_domain, 0x323, 5, LOG_UNLIMITED),
	    IS(max_flow_counter_15_0, 0x350, 16, limits->objects[RESOURCE_COUNTERS]),
	    IS(log_max_rq, 0x363, 5, log_qps), IS(log_max_sq, 0x36b, 5, log_qps),
	    IS(log_max_tir, 0x373, 5, log2_floor(MAX_RSS_RECORDS)),
	    IS(log_max_tis, 0x37b, 5, LOG_UNLIMITED),
	    IS(log_max_rqt, 0x38b, 5, log2_floor(limits->objects[RESOURCE_RSS_TABLE])),
	    IS(log_max_rqt_size, 0x393, 5, MAX_RSS_TABLE_LOG),
	    HAS(hairpin, 0x3c0), IS(log_max_hairpin_queues, 0x3c3, 5, log_qps),
	    IS(log_max_hairpin_wq_data_sz, 0x3cb, 5, LOG_UNLIMITED),
	    IS(log_max_hairpin_num_packets, 0x3d3, 5, MAX_LOG_RING));
}

static void describe_general(uint8_t *page, const struct context *context)
{
	const struct link_traits *link = fabric_link(context->session->fabric);

	describe_limits(page, session_limits(context->session));
	PUT(page,
	    HAS(hca_cap_2, 0x20), IS(vhca_id, 0x30, 16, context->device + 1),
	    HAS(dump_fill_mkey, 0xf8), HAS(fixed_buffer_size, 0x108), HAS(qpc_extension, 0x122),
	    HAS(sig_crc32c, 0x148), IS(local_ca_ack_delay, 0x1ab, 5, ACK_DELAY),
	    IS(num_ports, 0x1b8, 8, context_device(context)->port_count),
	    HAS(sig_block_4048, 0x1f0), IS(cqe_version, 0x1fc, 4, 1),
	    IS(compact_address_vector, 0x200, 1, link->has_subnet),
	    HAS(drain_sigerr, 0x20f), HAS(sigerr_cqe, 0x212), HAS(sho, 0x217), HAS(dct, 0x21a),
	    HAS(atomic, 0x21e), HAS(cq_oi, 0x220), HAS(cq_resize, 0x221), HAS(cq_moderation, 0x222),
	    HAS(pg, 0x227), HAS(block_lb_mc, 0x228), HAS(ud, 0x23d), HAS(uc, 0x23e), HAS(rc, 0x23f),
	    HAS(basic_cyclic_rcv_wqe, 0x380),
	    IS(general_obj_types, 0x400, 64, 1ULL << OBJECT_RESERVED_QPN | 1ULL << OBJECT_AV_QP_MAPPING),
	    HAS(sigerr_domain_and_sig_type, 0x480),
	    IS(device_frequency_mhz, 0x4c0, 32, NS_PER_US),
	    IS(device_frequency_khz, 0x4e0, 32, NS_PER_MS),
	    IS(num_of_uars_per_page, 0x520, 32, 1), HAS(dma_mmo_qp, 0x748));
	if (!link->has_subnet)
		describe_ethernet_objects(page, session_limits(context->session));
}

int query_capabilities(struct command *command)
{
	enum { ALL_ATOMICS = 0xf, OF_4_AND_8_BYTES = 4 | 8, ALL_ON_DEMAND = 0xfc, SENDS_ON_DEMAND = 0xc4 };
	enum capability_page kind = field_get(command->in, IN_OP_MOD) >> 1;
	bool is_ethernet = !command->context->session->subnet;
	uint8_t *page = command->out + OUT_CONTEXT_AT;

	if (kind == PAGE_GENERAL)
		describe_general(page, command->context);
	else if (kind == PAGE_GENERAL_2)
		PUT(page, IS(log_max_num_reserved_qpn, 0x8b, 5, LOG_UNLIMITED));
	else if (kind == PAGE_ATOMICS)
		PUT(page, IS(atomic_req_8B_endianness_mode, 0x40, 2, 1),
		    HAS(supported_atomic_req_8B_endianness_mode_1, 0x46),
		    IS(atomic_operations, 0x90, 16, ALL_ATOMICS),
		    IS(atomic_size_qp, 0xb0, 16, OF_4_AND_8_BYTES),
		    IS(atomic_size_dc, 0xd0, 16, OF_4_AND_8_BYTES));
	else if (kind == PAGE_ON_DEMAND)
		PUT(page, IS(rc_odp_caps, 0x80, 8, ALL_ON_DEMAND),
		    IS(ud_odp_caps, 0xc0, 8, SENDS_ON_DEMAND), IS(dc_odp_caps, 0x100, 8, ALL_ON_DEMAND));
	else if (kind == PAGE_ETHERNET && is_ethernet)
		PUT(page, HAS(csum_cap, 0x0), HAS(vlan_cap, 0x1), HAS(self_lb_mc, 0x9),
		    HAS(self_lb_uc, 0xa), IS(max_lso_cap, 0xb, 5, log2_floor(MAX_TSO_BYTES)),
		    IS(wqe_inline_mode, 0x12, 2, 2), IS(rss_ind_tbl_cap, 0x14, 4, MAX_RSS_TABLE_LOG));
	else if (kind == PAGE_FLOW_TABLES && is_ethernet)
		PUT(page, HAS(ft_support, 0x200), HAS(flow_tag, 0x201), HAS(flow_counter, 0x202));
	return 0;
}
/* clang-format on */

/* A device of one port may be asked for port 0. */
static const struct port *find_port(const struct command *command, uint32_t number)
{
	return context_port(command->context, number ?: 1);
}

static int query_infiniband_port(struct command *command)
{
	enum { IN_PORT_NUM = FIELD(0x4c, 4) };
	struct session *session = command->context->session;
	const struct port *port = find_port(command, field_get(command->in, IN_PORT_NUM));

	if (!port || !session->subnet)
		return port ? refuse(-EOPNOTSUPP, "the port is Ethernet") : refuse_as(-EINVAL);

	struct port_facts facts = identity_port(session->fabric, session->subnet, port);

	PUT(command->out + OUT_CONTEXT_AT,
	    IS(port_physical_state, 0x110, 4, field_get(facts.info, PORT_PHYSICAL_STATE)),
	    IS(port_state, 0x118, 4, port->state), IS(vport_state, 0x11c, 4, port->state),
	    IS(port_guid, 0x180, 64, be64toh(port->gids->gid.global.interface_id)),
	    IS(node_guid, 0x1c0, 64, be64toh(context_device(command->context)->guid)),
	    IS(cap_mask1, 0x200, 32, field_get(facts.info, PORT_CAPABILITIES)),
	    IS(lid, 0x300, 16, field_get(facts.info, PORT_LID)),
	    IS(lmc, 0x318, 3, field_get(facts.info, PORT_LMC)),
	    IS(sm_lid, 0x320, 16, field_get(facts.info, PORT_SM_LID)),
	    IS(sm_sl, 0x330, 4, field_get(facts.info, PORT_SM_SL)));
	return 0;
}

static uint64_t mac_number(const struct port *port)
{
	return field_get64(port->mac, FIELD(0, 48));
}

int query_ethernet_port(struct command *command)
{
	PUT(command->out + OUT_CONTEXT_AT, IS(roce_en, 0x1f, 1, !command->context->session->subnet),
	    IS(mtu, 0x130, 16, MAX_FRAME_BYTES),
	    IS(system_image_guid, 0x140, 64, be64toh(context_device(command->context)->guid)),
	    IS(node_guid, 0x1c0, 64, be64toh(context_device(command->context)->guid)),
	    IS(permanent_address, 0x7b0, 48, mac_number(find_port(command, 1))));
	return 0;
}

static int query_roce_address(struct command *command)
{
	enum {
		IN_ROCE_ADDRESS_INDEX = FIELD(0x40, 16),
		IN_VHCA_PORT_NUM = FIELD(0x5c, 4),
		ROCE_V2 = 2
	};
	const struct port *port = find_port(command, field_get(command->in, IN_VHCA_PORT_NUM));
	uint32_t index = field_get(command->in, IN_ROCE_ADDRESS_INDEX);

	if (!port || command->context->session->subnet)
		return port ? refuse(-EOPNOTSUPP, "the port is InfiniBand") : refuse_as(-EINVAL);
	if (index >= GID_TABLE_SIZE)
		return bad_field(command->in, IN_ROCE_ADDRESS_INDEX, "and the table has %u entries",
				 GID_TABLE_SIZE);
	memcpy(command->out + OUT_CONTEXT_AT, &port->gids[index].gid, sizeof(union ibv_gid));
	PUT(command->out + OUT_CONTEXT_AT, IS(source_mac, 0x90, 48, mac_number(port)),
	    IS(roce_l3_type, 0xd4, 4, !gid_is_ipv4(&port->gids[index].gid)),
	    IS(roce_version, 0xd8, 8, ROCE_V2));
	return 0;
}

/* Zeros say that no ports are bonded. */
static int query_bonding(UNUSED struct command *command)
{
	return 0;
}

const struct command_entry device_commands[] = {
	{ 0x100, "QUERY_HCA_CAP", query_capabilities },
	{ 0x754, "QUERY_NIC_VPORT_CONTEXT", query_ethernet_port },
	{ 0x760, "QUERY_ROCE_ADDRESS", query_roce_address },
	{ 0x762, "QUERY_HCA_VPORT_CONTEXT", query_infiniband_port },
	{ 0x842, "QUERY_LAG", query_bonding },
	{ 0 },
};
