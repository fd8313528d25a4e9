/*
 * iWARP's connections beneath librdmacm. The manager makes each stream and exchanges MPA's two
 * frames on it. The stream then goes to the process, and the manager only watches for its end.
 */
#pragma once

#include "manager/cm/cm.h"
#include "util/interval_tree.h"

struct streams {
	struct cm_protocol protocol;
	struct cm *cm;
	int epoll, spare_fd;
	struct list strangers; /* streams whose request has not come, oldest first */
	uint32_t stranger_count;
	struct list parting; /* those whose FIN is due, soonest first */
	struct interval_tree checks;
};

/* Becomes the protocol of `cm`. */
void streams_init(struct streams *streams, struct cm *cm, int epoll);

/* Acts on what has expired, and returns the next deadline. */
uint64_t streams_advance(struct streams *streams, uint64_t now_ns);

/* Returns an established ID's descriptor, which stays ours, or -EALREADY the second time. */
int streams_hand_over(struct cm *cm, const struct cm_channel *channel, uint32_t number,
		      struct stream_terms *terms);
