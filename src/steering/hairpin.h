/*
 * Hairpins. Each channel is a work queue that names a send queue on the peer, and whoever sends it
 * a frame passes the frame on at once. Callers hold the adapter lock.
 */
#pragma once

#include "steering/rss.h"

#include <softhca/dv.h>

#define MAX_HAIRPIN_CHANNELS 64

/* Of what it is made of, all that does not exist yet is NULL. */
struct hairpin {
	struct softhcadv_hairpin dv;
	struct object object;
	struct context *peer; /* its own, so that the program may close the one that it named */
	struct pd *peer_pd;
	struct cq *cq, *peer_cq;
	struct rss_table *table;
	struct {
		struct work_queue *wq;
		struct qp *sender;
	} channels[MAX_HAIRPIN_CHANNELS];
};

static inline struct hairpin *to_hairpin(struct softhcadv_hairpin *hairpin)
{
	return container_of(hairpin, struct hairpin, dv);
}

int hairpin_create(struct pd *pd, const struct softhcadv_hairpin_attr *attr,
		   struct hairpin **result);
int hairpin_destroy(struct hairpin *hairpin);
