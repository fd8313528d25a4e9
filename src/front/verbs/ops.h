/* Each fills in its part of the tables through which the header's inline verbs call. */
#pragma once

#include <softhca/dv.h>

void verbs_add_query_ops(struct verbs_context *verbs);
void verbs_add_memory_ops(struct verbs_context *verbs);
void verbs_add_cq_ops(struct verbs_context *verbs);
void verbs_add_qp_ops(struct verbs_context *verbs);
void verbs_add_srq_ops(struct verbs_context *verbs);
void verbs_add_send_ops(struct verbs_context *verbs);
void verbs_add_steering_ops(struct verbs_context *verbs);

extern const struct softhcadv_ops verbs_extensions;
