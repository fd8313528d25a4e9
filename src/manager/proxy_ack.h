/*
 * An adapter answers whatever its program is doing. So the manager answers for the reliable
 * connections of a member that is stopped, and sends the last acknowledgements of one that has
 * gone.
 */
#pragma once

#include "manager/demux.h"
#include "manager/members.h"

struct proxy_ack {
	struct members *members;

	struct watcher arrivals; /* SIGIO, which unlike epoll also tells of what has been read */
	bool is_armed;
	uint64_t tick_ns; /* NEVER while all sockets are idle */

	struct absence {
		const struct demux *demux; /* NULL unless the member has a socket */
		int socket;
		uint32_t member_id;
		uint32_t reads, ticks; /* for which a packet has been waiting, and none was read */
		uint32_t backlog;      /* changes with each packet that comes */
		uint32_t cursor, records_due, acknowledgements_due;
	} absences[MAX_MEMBERS]; /* by the member's slot */
};

/* Returns 0 or a negative errno. */
int proxy_ack_open(struct proxy_ack *proxy_ack, struct members *members, int epoll);

/* A member has been given a socket. */
void proxy_ack_follow(struct proxy_ack *proxy_ack, uint32_t member_id, const struct demux *demux,
		      int socket);

/* Returns its next deadline, or NEVER. */
uint64_t proxy_ack_advance(struct proxy_ack *proxy_ack, uint64_t now_ns);

/* Before demux_release(). */
void proxy_ack_see_off(struct proxy_ack *proxy_ack, struct member_entry *member);
