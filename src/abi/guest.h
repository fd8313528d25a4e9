/* What passes between a fabric's manager and the process that serves a virtual machine. */
#pragma once

#include "abi/link_type.h"
#include "proto/attributes.h"
#include "proto/mad.h"
#include "util/gid.h"

/* The host's address towards its guests, on RoCE without --netdev: 10.2.0.1. */
#define GUESTS_HOST_ADDRESS 0x0a020001U

/* What its driver has set. All zeros is a port that has no driver. */
struct guest_port {
	bool has_driver;

	/* On RoCE. */
	uint32_t mtu; /* enum ibv_mtu, or 0 */
	union ibv_gid gids[GID_TABLE_SIZE];

	/* On InfiniBand. */
	uint32_t capabilities;
	char description[NODE_DESCRIPTION_BYTES];
};

/* One message on a guest's socket. `way` is the packet's own, but has the far end's LID. */
struct guest_mad {
	struct address way;
	uint32_t qpn, qkey; /* that it is sent to */
	uint16_t pkey_index;
	uint8_t mad[MAD_BYTES];
};
