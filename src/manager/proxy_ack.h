/*
 * An adapter answers whatever its program is doing. So the manager answers for the reliable
 * connections of a member that is stopped, and sends the last acknowledgements of one that has
 * gone.
 */
#pragma once

#include "manager/demux.h"
#include "manager/members.h"

struct stand_in {
	struct hub *hub;
	struct roster *roster;

	struct watcher arrivals; /* SIGIO, which unlike epoll also tells of what has been read */
	bool is_armed;
	uint64_t tick_ns; /* NEVER while all sockets are idle */

	struct absence {
		uint32_t reads, ticks; /* for which a packet has been waiting, and none was read */
		uint32_t backlog;      /* changes with each packet that comes */
		uint32_t cursor, records_due, acknowledgements_due;
	} absences[MAX_MEMBERS + 1]; /* by the hub's places */
};

/* Returns 0 or a negative errno. */
int stand_in_open(struct stand_in *stand_in, struct hub *hub, struct roster *roster);

/* A member has been given a socket. */
void stand_in_notice(struct stand_in *stand_in);

/* Returns its next deadline, or NEVER. */
uint64_t stand_in_advance(struct stand_in *stand_in, uint64_t now_ns);

/* Before hub_release(). */
void stand_in_see_off(struct stand_in *stand_in, struct roster_entry *member);
