/* What every adapter says of itself, in the verbs and in sysfs alike. */
#pragma once

/* A locally administered value, which the IEEE gives to no company. */
#define VENDOR_ID 0x025348
#define PCI_VENDOR_ID 0x5348
#define PART_ID 1
#define HARDWARE_VERSION 1
#define FIRMWARE_VERSION SOFTHCA_VERSION
#define HCA_TYPE "softhca"
#define BOARD_ID "SOFTHCA_ROCE"

/* Nominal: four lanes of 25 Gb/s. Nothing is slowed to match. */
#define PORT_WIDTH_4X 2
#define PORT_SPEED_EDR 32
#define PORT_RATE_TEXT "100 Gb/sec (4X EDR)"
#define PORT_PHYSICAL_LINK_UP 5
#define PORT_CAPABILITIES (IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS)
