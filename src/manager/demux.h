/*
 * A host's UDP port. Each member that needs it has a socket of its own on that port, and a
 * classic BPF program steers each packet to one by its QP number. The manager's gets those for QP1.
 *
 * The program names a socket by its place, and one that closed would give its place to the last. So
 * the manager keeps them all open, and lends them out.
 */
#pragma once

#include "manager/cm/cm.h"
#include "manager/watcher.h"
#include "net/udp.h"

struct demux {
	struct fabric *fabric;
	struct cm *cm;
	uint32_t host;
	int epoll;

	uint32_t count;
	struct demux_place {
		struct udp_socket socket;
		uint32_t member_id; /* 0 if free; the first is the manager's */
	} places[MAX_MEMBERS + 1];
	uint16_t steering[QPN_BLOCKS];

	struct watcher receiver, sender;
	struct udp_socket cm_socket;

	struct udp_reader reader;
	uint32_t psn;
};

/* All that can fail return a negative errno. */

/* Takes the port, unless that has been done. Without an interface it is a private one. */
int demux_open(struct demux *demux);

void demux_close(struct demux *demux);

/*
 * Steers the block of a QP number to the member. Returns its socket, which stays the
 * demultiplexer's.
 */
int demux_steer(struct demux *demux, uint32_t member_id, uint32_t qpn);

/* Has the member's socket take a group's packets, or no longer, as its queue pairs now need. */
int demux_follow_group(struct demux *demux, uint32_t member_id, const union ibv_gid *gid);

/* Before the member's queue pairs leave their groups. */
void demux_release(struct demux *demux, uint32_t member_id);

void demux_send_mad(struct demux *demux, const struct address *address, const uint8_t *mad);
