#include "pci/capabilities.h"

#include "mlx5/capabilities.h"
#include "pci/eq.h"
#include "pci/flow_rules.h"
#include "proto/bth.h"

/* clang-format off */

/* A program's page, less what needs DEVX or page faults, and with what only a kernel uses. */
static void describe_general(uint8_t *page, const struct session *session)
{
	const struct limits *limits = session_limits(session);

	PUT(page,
	    LACKS(hca_cap_2, 0x20), LACKS(fixed_buffer_size, 0x108), LACKS(qpc_extension, 0x122),
	    LACKS(sig_crc32c, 0x148), LACKS(sig_block_4048, 0x1f0), LACKS(drain_sigerr, 0x20f),
	    LACKS(sigerr_cqe, 0x212), LACKS(sho, 0x217), LACKS(dct, 0x21a), LACKS(pg, 0x227),
	    LACKS(hairpin, 0x3c0), LACKS(sigerr_domain_and_sig_type, 0x480), LACKS(dma_mmo_qp, 0x748),
	    IS(max_indirection, 0x100, 8, 0), IS(max_flow_counter_15_0, 0x350, 16, 0),
	    IS(general_obj_types, 0x400, 64, 0), HAS(umr_indirect_mkey_disabled, 0x209));
	PUT(page,
	    IS(log_max_eq_sz, 0xe0, 8, MAX_LOG_EQ), IS(log_max_eq, 0xfc, 4, log2_floor(FUNCTION_VECTORS)),
	    HAS(umr_extended_translation_offset, 0x118), HAS(out_of_seq_cnt, 0x180),
	    HAS(retransmission_q_counters, 0x182), IS(max_qp_cnt, 0x186, 10, GUEST_Q_COUNTERS - 1),
	    HAS(set_deth_sqpn, 0x238), HAS(xrc, 0x23c),
	    IS(uar_sz, 0x24a, 6, log2_floor(BAR_BYTES / MIB)), IS(log_bf_reg_size, 0x26b, 5, 9),
	    IS(max_qp_mcg, 0x2e7, 25, limits->group_qps), IS(log_max_mcg, 0x318, 8, log2_floor(limits->groups)),
	    IS(log_max_xrcd, 0x33b, 5, log2_floor(limits->objects[RESOURCE_XRCD])),
	    IS(log_max_transport_domain, 0x323, 5, LOG_UNLIMITED),
	    IS(log_max_rqt_size, 0x393, 5, MAX_RSS_TABLE_LOG));
	if (session->subnet)
		PUT(page, HAS(ipoib_enhanced_offloads, 0x203));
	else
		PUT(page, HAS(vport_counters, 0x181), IS(log_max_vlan_list, 0x3eb, 5, 12),
		    IS(log_max_current_mc_list, 0x3f3, 5, 12), IS(log_max_current_uc_list, 0x3fb, 5, 10));
}

int query_guests_capabilities(struct command *command)
{
	enum { IPV4_AND_IPV6 = 3 << 1, ONLY_VERSION_2 = 1 << 2, NEEDS_NO_INLINE = 2, MANY = 16 };
	enum capability_page kind = field_get(command->in, IN_OP_MOD) >> 1;
	const struct session *session = command->context->session;
	uint8_t *page = command->out + OUT_CONTEXT_AT;

	if (kind == PAGE_GENERAL || kind == PAGE_ATOMICS || kind == PAGE_ETHERNET)
		query_capabilities(command);
	if (kind == PAGE_GENERAL)
		describe_general(page, session);
	else if (kind == PAGE_ETHERNET && !session->subnet)
		PUT(page, HAS(self_lb_en_modifiable, 0x8), HAS(cqe_checksum_full, 0x23));
	else if (kind == PAGE_IPOIB && session->subnet)
		PUT(page, HAS(csum_cap, 0x0), IS(max_lso_cap, 0xb, 5, log2_floor(MAX_TSO_BYTES)),
		    IS(wqe_inline_mode, 0x12, 2, NEEDS_NO_INLINE));
	else if (kind == PAGE_ROCE && !session->subnet)
		PUT(page, HAS(sw_r_roce_src_udp_port, 0x4), IS(l3_type, 0x8c, 4, IPV4_AND_IPV6),
		    IS(roce_version, 0x98, 8, ONLY_VERSION_2), IS(r_roce_dest_udp_port, 0xb0, 16, ROCE_UDP_PORT),
		    IS(r_roce_max_src_udp_port, 0xc0, 16, UINT16_MAX),
		    IS(r_roce_min_src_udp_port, 0xd0, 16, ROCE_SOURCE_PORTS),
		    IS(roce_address_table_size, 0xf0, 16, GID_TABLE_SIZE));
	else if (kind == PAGE_FLOW_TABLES)
		PUT(page, HAS(ft_support, 0x200), HAS(flow_modify_en, 0x203), HAS(modify_root, 0x204),
		    HAS(identified_miss_table_mode, 0x205), HAS(flow_table_modify, 0x206), HAS(ignore_flow_level, 0x215),
		    IS(log_max_ft_size, 0x222, 6, MANY), IS(max_ft_level, 0x238, 8, MAX_FLOW_LEVEL),
		    IS(log_max_ft_num, 0x278, 8, MANY),
		    IS(log_max_destination, 0x298, 8, log2_floor(MAX_DESTINATIONS)),
		    IS(log_max_flow, 0x2b8, 8, log2_floor(MAX_GUEST_RULES)));
	return 0;
}

/* clang-format on */
