/* Flow rules and their counters, work queues and indirection tables. */
#pragma once

#include "front/verbs/verbs.h"

/* With the adapter lock. These return 0 or a negative errno. */
int verbs_query_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr);
/* It initialises the table if `context` is not NULL. */
int verbs_fill_table(struct rss_table *table, struct context *context,
		     const struct ibv_rwq_ind_table_init_attr *attr);

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_steering_ops(struct verbs_context *verbs);
