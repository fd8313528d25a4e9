/* Making, changing, arming and ending CQs. All but cq_arm() need the adapter lock. */
#pragma once

#include "hca/cq.h"

struct cq_spec {
	int64_t entries;
	struct pd *parent; /* a parent domain, or NULL */
	bool has_events;   /* it can be armed */
	bool ignores_overrun;
	bool has_extras, wants_times; /* see struct completion_extras */
};

int cq_init(struct cq *cq, struct context *context, const struct cq_spec *spec);
void cq_fini(struct cq *cq);
int cq_resize(struct cq *cq, int entries);
int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr);

/* The next such completion is told by the front end's `notify`. */
void cq_arm(struct cq *cq, bool solicited_only);

void cq_drop_departed_rings(struct hca *hca);

/* Returns when a moderated event is next due. */
uint64_t cq_serve_doorbells(struct hca *hca);
