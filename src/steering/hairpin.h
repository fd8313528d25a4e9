/*
 * Hairpins. Each channel is a work queue that names a send queue on the peer, and whoever sends it
 * a frame passes the frame on at once. Callers hold the adapter lock.
 */
#pragma once

#include "steering/rss.h"

#define MAX_HAIRPIN_CHANNELS 64

/* Of what it is made of, all that does not exist yet is NULL or 0. */
struct hairpin {
	struct object object;
	struct qp *qp; /* for rules to lead to */
	struct rss_table table;
	uint32_t channel_count;
	struct hairpin_channel {
		struct work_queue wq;
		struct qp *sender;
	} * channels;
};

struct hairpin_spec {
	struct context *peer; /* which need not stay open */
	uint8_t peer_port;
	uint32_t channels;
};

/* It initialises `qp` too, which is zeroed memory of the front end's. */
int hairpin_init(struct hairpin *hairpin, struct qp *qp, struct pd *pd,
		 const struct hairpin_spec *spec);
/* Returns 0, or -EBUSY while a rule leads to it. */
int hairpin_fini(struct hairpin *hairpin);
