/*
 * Queue pairs that the adapter makes for its own ends, and that have no queues. Needs the adapter
 * lock.
 */
#pragma once

#include "hca/qp_setup.h"

/* A CQ for those that complete nothing, since every queue pair has one. NULL without memory. */
struct cq *internal_cq(struct hca *hca, uint32_t device);

/* A PD that no peer can name, or NULL without memory. */
struct pd *internal_pd(struct hca *hca, uint32_t device);

/* As qp_create_hidden(), in the device's hidden context. `spec` needs no PD and no CQ. */
int internal_qp_create(struct hca *hca, uint32_t device, struct qp_spec spec, struct qp **result);
