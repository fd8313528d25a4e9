/* Making and ending queue pairs. Callers hold the adapter lock. */
#pragma once

#include "hca/qp.h"

struct qp_spec {
	enum ibv_qp_type type;
	const struct transport *transport;
	struct pd *pd;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct ibv_qp_cap cap; /* the queue pair's `attr.cap` tells what it has got */
	bool signals_all;
	uint32_t create_flags; /* enum ibv_qp_create_flags */
	uint32_t source_qpn, max_tso_header;
	const uint32_t *index; /* one that qpn_inherit_block() has reserved, or NULL */
};

int qp_init(struct qp *qp, struct context *context, const struct qp_spec *spec);
/* It is in no multicast group. */
void qp_fini(struct qp *qp);

/* The same for one of the adapter's own, which is hidden from the front end. */
int qp_create_hidden(struct context *context, const struct qp_spec *spec, struct qp **result);
void qp_destroy_hidden(struct qp *qp);

int qp_block_loopback(struct qp *qp, bool blocks);

/* After a member has left. */
void qp_prune_all(struct hca *hca);
