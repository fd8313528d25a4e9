/* What differs between RoCE, iWARP and InfiniBand. Code asks this table, and not which it is. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum link_type { LINK_ROCE, LINK_IWARP, LINK_INFINIBAND, LINK_TYPES };

#define GID_TABLE_SIZE 32
#define GUID_TABLE_SIZE 8 /* on InfiniBand */
#define PKEY_TABLE_SIZE 64
/* The longest IP, UDP and transport headers with the ICRC, as Linux counts them for RoCE. */
#define ROCE_OVERHEAD_BYTES 96

struct link_traits {
	/* What the device says of itself. */
	const char *name; /* for messages */
	const char *board, *node_type_name, *netlink_protocol, *sysfs_gid_type;
	const char *packet_path; /* the `path` in the status of a queue pair that uses packets */
	enum ibv_node_type node_type;
	enum ibv_transport_type transport_type;
	enum ibv_gid_type gid_type;
	uint32_t device_capabilities, port_capabilities;
	uint8_t link_layer, port_flags;
	uint32_t gid_count, pkey_count;
	bool gid_is_mac;

	/* What programs may ask for. */
	uint32_t qp_types;	  /* QP_TYPE_BIT() of each */
	uint32_t lacking_opcodes; /* a bit for each enum ibv_wr_opcode */
	bool has_tag_matching, reads_into_one_sge;

	/* How it carries requests. */
	bool has_subnet;
	bool has_streams; /* the CM makes a TCP connection, which takes the queue pair to RTS */
	bool has_rnr_nak;
	bool sends_immediate_apart; /* from its write, as a later message */
	bool has_ready_message;	    /* an empty write or read, which needs no right */
	uint32_t header_bytes;	    /* that a packet's payload leaves of an interface's MTU */
};

/* The two ends of the dynamically connected transport: the initiator, and the target. */
#define QPT_DCI ((enum ibv_qp_type)(IBV_QPT_DRIVER - 1))
#define QPT_DCT ((enum ibv_qp_type)(IBV_QPT_DRIVER - 2))

/* QPT_XRC_SRQ is too large for a bit of its own, and takes that of no type that we have. */
#define QP_TYPE_BIT(type) (1U << (type) % 32)

extern const struct link_traits link_types[LINK_TYPES];

static inline bool link_has_qp_type(const struct link_traits *link, enum ibv_qp_type type)
{
	return type <= IBV_QPT_XRC_RECV && link->qp_types & QP_TYPE_BIT(type);
}
