/* Queue pairs. */
#pragma once

#include "front/verbs/verbs.h"

/* Fills in what the program sees of a new queue pair, unless `ret` says that it has failed. */
struct ibv_qp *verbs_as_qp(int ret, struct qp_handle *handle, struct ibv_context *context,
			   void *qp_context, struct ibv_pd *pd);

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_qp_ops(struct verbs_context *verbs);
