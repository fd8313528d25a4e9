/* What the model keeps for a CQ and for a queue pair. */
#pragma once

#include "hca/qp.h"
#include "mlx5/firmware.h"

#define MAX_LOG_STREAMS 8
/* The top bit of a data segment's length has another meaning. */
#define MAX_LOG_MESSAGE 30
/* A copy holds its queue pair, and a visit, for as long as it takes. */
#define MAX_LOG_COPY 24

struct fw_cq {
	struct fw_object object;
	struct cq *cq;
	uint32_t eqn;		    /* a guest's */
	enum fw_pin ring_pin;	    /* which changes with each resize */
	_Atomic __be32 last_arming; /* in its doorbell record, for fw_poll_doorbells() */
};

/* Also a DCT, an RQ or an SQ. All but `object` is under the queue pair's lock. */
struct fw_qp {
	struct fw_object object;
	struct qp *qp;
	struct send_ring ops; /* by which the adapter's queue pair leads here */

	struct dma_place wqes, doorbell_record;
	uint64_t mapped_at; /* one more than the member's `quiesces`, when those two were last found
			       whole */
	uint32_t blocks;    /* in its send ring, or 0 */
	uint16_t fetched, announced; /* as counts of basic blocks */
	bool is_running;

	bool drains_at_signature_error;
	bool changes_any_key;	    /* it is a kernel's, for UMRs */
	uint8_t service;	    /* the `st` of its context, if it is a guest's */
	struct list signature_keys; /* that it has set up; under key_lock() */

	/* A DCI's. An error ends only its stream, until `max_failed_streams` have had one. */
	uint32_t stream_count, stream, failed_stream_count, max_failed_streams;
	uint64_t failed_streams[(1U << MAX_LOG_STREAMS) / 64];
};

/* NULL for one that has no rings. Needs no lock. */
static ALWAYS_INLINE struct fw_qp *fw_qp_of(const struct qp *qp)
{
	return qp && qp->ring ? container_of(qp->ring, struct fw_qp, ops) : NULL;
}
