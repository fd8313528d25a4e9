/* Completion queues and channels, and the extended way to poll. */
#pragma once

#include <infiniband/verbs.h>

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_cq_ops(struct verbs_context *verbs);
