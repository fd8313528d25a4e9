/* What every adapter says of itself, in the verbs and in sysfs alike. */
#pragma once

#include "abi/subnet.h"

#include <softhca/dv.h>

/* A locally administered value, which the IEEE gives to no company. */
#define VENDOR_ID SOFTHCADV_VENDOR_ID
#define PCI_VENDOR 0x5348
/* Of the adapters' PCI addresses. No host has it. */
#define PCI_DOMAIN "5348"
#define PART_ID 1
#define HARDWARE_VERSION 1
#define FIRMWARE_VERSION SOFTHCA_VERSION
#define HCA_TYPE "softhca"
#define ACK_DELAY 15 /* as a timeout code */

static inline enum ibv_node_type identity_node_type(const struct fabric *fabric)
{
	return fabric_is_iwarp(fabric) ? IBV_NODE_RNIC : IBV_NODE_CA;
}

static inline const char *identity_board(const struct fabric *fabric)
{
	return fabric_is_iwarp(fabric)	      ? "SOFTHCA_IWARP"
	       : fabric_is_infiniband(fabric) ? "SOFTHCA_IB"
					      : "SOFTHCA_ROCE";
}

static inline uint32_t identity_device_capabilities(const struct fabric *fabric)
{
	uint32_t of_infiniband = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
				 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;

	return IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_SRQ_RESIZE |
	       IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
	       IBV_DEVICE_MEM_MGT_EXTENSIONS | (fabric_is_iwarp(fabric) ? 0 : of_infiniband) |
	       (fabric_is_infiniband(fabric)
			? IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_CHANGE_PHY_PORT |
				  IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_UD_IP_CSUM
			: IBV_DEVICE_RAW_IP_CSUM) |
	       IBV_DEVICE_MANAGED_FLOW_STEERING;
}

/*
 * A device's NodeInfo and a port's PortInfo, from the subnet if there is one. Another port is
 * described in the same terms, at a nominal rate to which nothing is slowed.
 */
struct node_facts {
	uint8_t info[NODE_INFO_BYTES];
};

struct port_facts {
	uint8_t info[PORT_INFO_BYTES + FDR10_INFO_BYTES];
};

struct node_facts identity_node(const struct subnet *subnet, const struct device *device);
struct port_facts identity_port(const struct fabric *fabric, const struct subnet *subnet,
				const struct port *port);
uint16_t identity_pkey(const struct subnet *subnet, const struct port *port, uint32_t index);

static inline uint32_t identity_pkey_count(const struct fabric *fabric)
{
	return fabric_is_infiniband(fabric) ? PKEY_TABLE_SIZE : 1;
}
