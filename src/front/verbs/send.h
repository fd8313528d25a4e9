/* What both ways of posting a send share. Each returns 0 or a negative errno. */
#pragma once

#include "front/verbs/verbs.h"
#include "hca/sq_post.h"

int send_set_datagram(const struct qp *qp, struct request *request, struct ibv_ah *ah, uint32_t qpn,
		      uint32_t qkey);
int send_set_bind(struct request *request, struct ibv_mw *mw, uint32_t key,
		  const struct ibv_mw_bind_info *info);

/* Fills in its part of the table through which the inline verbs call. */
void verbs_add_send_ops(struct verbs_context *verbs);
