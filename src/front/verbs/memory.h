/* Domains, address handles, regions, windows and device memory. */
#pragma once

#include <infiniband/verbs.h>

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_memory_ops(struct verbs_context *verbs);
