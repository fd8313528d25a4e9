/* Shared receive queues, and XRC domains. */
#pragma once

#include <infiniband/verbs.h>

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_srq_ops(struct verbs_context *verbs);
