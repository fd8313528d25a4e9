#include "abi/link_type.h"

#define EVERY_DEVICE                                                                             \
	(IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_SRQ_RESIZE |      \
	 IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS | \
	 IBV_DEVICE_MANAGED_FLOW_STEERING)
#define IB_TRANSPORT                                                                       \
	(IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_RC_RNR_NAK_GEN | \
	 IBV_DEVICE_XRC)
#define IB_QP_TYPES                                                                    \
	(QP_TYPE_BIT(IBV_QPT_RC) | QP_TYPE_BIT(IBV_QPT_UC) | QP_TYPE_BIT(IBV_QPT_UD) | \
	 QP_TYPE_BIT(IBV_QPT_XRC_SEND) | QP_TYPE_BIT(IBV_QPT_XRC_RECV))

const struct link_traits link_types[LINK_TYPES] = {
	[LINK_ROCE] = {
		.name = "RoCE",
		.board = "SOFTHCA_ROCE",
		.node_type_name = "CA",
		.netlink_protocol = "roce",
		.sysfs_gid_type = "RoCE v2",
		.packet_path = "roce",
		.node_type = IBV_NODE_CA,
		.transport_type = IBV_TRANSPORT_IB,
		.gid_type = IBV_GID_TYPE_ROCE_V2,
		.device_capabilities = EVERY_DEVICE | IB_TRANSPORT | IBV_DEVICE_RAW_IP_CSUM,
		.port_capabilities = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.port_flags = IBV_QPF_GRH_REQUIRED,
		.gid_count = GID_TABLE_SIZE,
		.pkey_count = 1,
		.qp_types = IB_QP_TYPES | QP_TYPE_BIT(IBV_QPT_RAW_PACKET),
		.has_tag_matching = true,
		.has_rnr_nak = true,
		.header_bytes = ROCE_OVERHEAD_BYTES,
	},
	[LINK_IWARP] = {
		.name = "iWARP",
		.board = "SOFTHCA_IWARP",
		.node_type_name = "RNIC",
		.netlink_protocol = "iw",
		.sysfs_gid_type = "IB/RoCE v1",
		.packet_path = "iwarp",
		.node_type = IBV_NODE_RNIC,
		.transport_type = IBV_TRANSPORT_IWARP,
		.gid_type = IBV_GID_TYPE_IB,
		.device_capabilities = EVERY_DEVICE | IBV_DEVICE_RAW_IP_CSUM,
		.port_capabilities = IBV_PORT_CM_SUP,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.gid_count = 1,
		.pkey_count = 1,
		.gid_is_mac = true,
		.qp_types = QP_TYPE_BIT(IBV_QPT_RC) | QP_TYPE_BIT(IBV_QPT_RAW_PACKET),
		.lacking_opcodes = 1U << IBV_WR_SEND_WITH_IMM | 1U << IBV_WR_ATOMIC_WRITE,
		.reads_into_one_sge = true,
		.has_streams = true,
		.sends_immediate_apart = true,
		.has_ready_message = true,
	},
	[LINK_INFINIBAND] = {
		.name = "InfiniBand",
		.board = "SOFTHCA_IB",
		.node_type_name = "CA",
		.netlink_protocol = "ib",
		.sysfs_gid_type = "IB/RoCE v1",
		.node_type = IBV_NODE_CA,
		.transport_type = IBV_TRANSPORT_IB,
		.gid_type = IBV_GID_TYPE_IB,
		.device_capabilities = EVERY_DEVICE | IB_TRANSPORT | IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_CHANGE_PHY_PORT | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_UD_IP_CSUM,
		.link_layer = IBV_LINK_LAYER_INFINIBAND,
		.gid_count = GUID_TABLE_SIZE,
		.pkey_count = PKEY_TABLE_SIZE,
		.qp_types = IB_QP_TYPES,
		.has_tag_matching = true,
		.has_subnet = true,
		.has_rnr_nak = true,
	},
};
