/* The CQEs for completions, in a CQ that has a ring of them. */
#pragma once

#include "hca/cqe_ring.h"
#include "hca/qp.h"
#include "hca/signature.h"

/* The wr_id of a send in such a CQ is its WQE's counter, below the WQE's opcode. */
#define WR_ID_OPCODE_SHIFT 16

struct cached_key;

/* The records of a queue pair that a message has come to. */
struct cqe_target {
	const struct qp_record *qp;
	struct rq_record *rq;
	const struct cq_record *cq;
	struct cached_key *cqes; /* the writer's own, or NULL */
};

/*
 * On a visit: does what arrival.h does for a cell in a completion ring. Returns 0, -EINTR or
 * -EBUSY.
 */
int cqe_deliver(struct visit *visit, struct peer *peer, struct cqe_target target,
		const struct cell *cell);

/* The adapter's `report_signature`. */
void cqe_report_signature(struct visit *visit, struct peer *peer, uint64_t cq,
			  const struct signature_error *error);

/* The owner calls these with the queue pair's lock, and no other. */

void cqe_deliver_own(struct qp *qp, const struct cell *cell);
void cqe_complete_send(struct qp *qp, uint64_t wr_id, uint32_t length, enum ibv_wc_status status);
/*
 * Ends the oldest receive of a closed queue pair, or the one that it holds of a shared queue.
 * Returns false if there is none.
 */
bool cqe_fail_receive(struct qp *qp, enum ibv_wc_status status, uint32_t *number);
