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

#define ACK_DELAY 15 /* as a timeout code */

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
