/*
 * An adapter answers whatever its program is doing. So the manager answers for the reliable
 * connections of a member that is stopped, and sends the last acknowledgements of one that has
 * gone.
 */
#pragma once

#include "manager/demux.h"
#include "manager/members.h"

struct proxy_ack {
	struct demux *demux;
	struct members *members;

	struct watcher arrivals; /* SIGIO, which unlike epoll also tells of what has been read */
	bool is_armed;
	uint64_t tick_ns; /* NEVER while all sockets are idle */

	struct absence {
		uint32_t reads, ticks; /* for which a packet has been waiting, and none was read */
		uint32_t backlog;      /* changes with each packet that comes */
		uint32_t cursor, records_due, acknowledgements_due;
	} absences[MAX_MEMBERS + 1]; /* by the demultiplexer's places */
};

/* Returns 0 or a negative errno. */
int proxy_ack_open(struct proxy_ack *proxy_ack, struct demux *demux, struct members *members);

/* A member has been given a socket. */
void proxy_ack_notice(struct proxy_ack *proxy_ack);

/* Returns its next deadline, or NEVER. */
uint64_t proxy_ack_advance(struct proxy_ack *proxy_ack, uint64_t now_ns);

/* Before demux_release(). */
void proxy_ack_see_off(struct proxy_ack *proxy_ack, struct member_entry *member);
