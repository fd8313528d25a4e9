/* What a device and its ports say of themselves. */
#pragma once

#include <infiniband/verbs.h>

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_query_ops(struct verbs_context *verbs);
