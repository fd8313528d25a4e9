/* What every adapter says of itself, in the verbs and in sysfs alike. */
#pragma once

#include "shm/fabric.h"

#include <softhca/dv.h>

/* A locally administered value, which the IEEE gives to no company. */
#define VENDOR_ID SOFTHCADV_VENDOR_ID
#define PCI_VENDOR_ID 0x5348
#define PART_ID 1
#define HARDWARE_VERSION 1
#define FIRMWARE_VERSION SOFTHCA_VERSION
#define HCA_TYPE "softhca"

/* Nominal: four lanes of 25 Gb/s. Nothing is slowed to match. */
#define PORT_WIDTH_4X 2
#define PORT_SPEED_EDR 32
#define PORT_RATE_TEXT "100 Gb/sec (4X EDR)"

enum { PORT_PHYSICAL_DISABLED = 3, PORT_PHYSICAL_LINK_UP = 5 };

static inline enum ibv_node_type identity_node_type(const struct fabric *fabric)
{
	return fabric_is_iwarp(fabric) ? IBV_NODE_RNIC : IBV_NODE_CA;
}

static inline const char *identity_board(const struct fabric *fabric)
{
	return fabric_is_iwarp(fabric) ? "SOFTHCA_IWARP" : "SOFTHCA_ROCE";
}

static inline uint32_t identity_device_capabilities(const struct fabric *fabric)
{
	uint32_t of_infiniband = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
				 IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;

	return IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_SRQ_RESIZE |
	       IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
	       IBV_DEVICE_MEM_MGT_EXTENSIONS | (fabric_is_iwarp(fabric) ? 0 : of_infiniband);
}

static inline uint32_t identity_port_capabilities(const struct fabric *fabric)
{
	return IBV_PORT_CM_SUP | (fabric_is_iwarp(fabric) ? 0U : IBV_PORT_IP_BASED_GIDS);
}

static inline uint8_t identity_physical_state(const struct port *port)
{
	return port->state == IBV_PORT_ACTIVE ? PORT_PHYSICAL_LINK_UP : PORT_PHYSICAL_DISABLED;
}
