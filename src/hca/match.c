#include "hca/match.h"

#include <inttypes.h>

bool match_layout(struct arena *arena, const struct rq_record *rq, struct rq_layout *layout)
{
	uint64_t block = load_acquire(&rq->block);
	uint64_t slots = 1ULL << rq->log_slots % 32, stride = rq->stride;

	/* A visitor that has been cancelled can see any mixture of old and new. */
	if (!block || stride < sizeof(struct receive_wqe) ||
	    !arena_has(block, slots * (stride + (rq->shared ? sizeof(uint32_t) : 0))))
		return false;
	*layout =
		(struct rq_layout){ arena_at(arena, block), (uint32_t)stride, (uint32_t)slots - 1 };
	return layout->wqes;
}

struct guard match_owner_guard(void)
{
	static const _Atomic uint64_t always;
	static THREAD_LOCAL uint64_t unused_descriptor;

	return (struct guard){ &always, 0, &unused_descriptor };
}

enum match_result match_claim(const struct guard *guard, struct rq_record *rq,
			      const struct rq_layout *layout, struct qp_record *qp, uint64_t posted,
			      uint32_t *number)
{
	for (;;) {
		uint64_t position = load_acquire(&rq->taken), expected = position;

		if ((int64_t)(posted - position) <= 0)
			return MATCH_EMPTY;
		*number = load_relaxed(rq_ring_entry(layout, position)) & layout->mask;
		if (!guard_store32(guard, &qp->holding, *number))
			return MATCH_CANCELLED;

		enum guard_result claimed =
			guard_cas64(guard, &rq_wqe(layout, *number)->claim, &expected,
				    claim_by(load_relaxed(&qp->qpn)));

		if (claimed == GUARD_CANCELLED)
			return MATCH_CANCELLED;
		/* Whoever sees the WQE claimed moves the queue on, so nobody waits for the winner.
		 */
		expected = position;
		guard_cas64(guard, &rq->taken, &expected, position + 1);
		if (claimed == GUARD_DONE)
			return MATCH_TAKEN;
	}
}

bool match_limit_reached(const struct guard *guard, struct rq_record *rq)
{
	uint64_t limit = load_relaxed(&rq->limit);

	if (!limit)
		return false;

	uint64_t taken = load_acquire(&rq->taken);

	return load_acquire(&rq->posted) - taken < limit &&
	       guard_cas64(guard, &rq->limit, &limit, 0) == GUARD_DONE;
}

void match_slice(const struct scatter_list *list, uint32_t offset, uint32_t length,
		 struct scatter_list *part)
{
	part->count = 0;
	for (uint32_t i = 0; length && i < list->count; i++) {
		struct span span = list->spans[i];

		if (offset >= span.length) {
			offset -= span.length;
			continue;
		}
		span.address += offset;
		span.length = (uint32_t)min_u64(span.length - offset, length);
		part->spans[part->count++] = span;
		length -= span.length;
		offset = 0;
	}
}

void match_explain_qkey(uint32_t sent, uint32_t wanted)
{
	explain("its Q_Key is %#x, and the receiver's is %#x", sent, wanted);
}

void match_explain_rights(const struct qp_record *qp, uint32_t access)
{
	if (qp->access & access)
		explain("QP %#x has a max_dest_rd_atomic of 0, and needs at least 1", qp->qpn);
	else
		explain("QP %#x has qp_access_flags %s, and needs %s", qp->qpn,
			access_text(qp->access).text, access_text(access).text);
}

enum qp_error match_atomic_access(struct arena *arena, const struct qp_record *qp, uint32_t access,
				  uint64_t address, uint32_t rkey, struct span *span)
{
	struct ibv_sge range = { address, ATOMIC_BYTES, rkey };
	enum qp_error error = match_remote_access(arena, qp, access, range, span);

	if (error != QP_ERROR_INVALID_REQUEST &&
	    (address | (error ? 0 : span->address)) % ATOMIC_BYTES)
		return refuse(QP_ERROR_INVALID_REQUEST,
			      "an atomic at %#" PRIx64 " is not 8-byte aligned", address);
	return error;
}

enum qp_error match_no_receive_on_iwarp(const struct qp_record *qp)
{
	return refuse(QP_ERROR_FATAL,
		      "QP %#x had no receive for a message, and iWARP does not retry",
		      load_relaxed(&qp->qpn));
}

/* NO-REASON: it only translates. */
const struct error_effects *match_error_effects(enum qp_error error)
{
	static const struct error_effects effects[] = {
		[QP_ERROR_NONE] = { IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR },
		[QP_ERROR_INVALID_REQUEST] = { IBV_WC_REM_INV_REQ_ERR, IBV_WC_WR_FLUSH_ERR, true,
					       IBV_EVENT_QP_REQ_ERR },
		[QP_ERROR_ACCESS] = { IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR, true,
				      IBV_EVENT_QP_ACCESS_ERR },
		[QP_ERROR_RECEIVE_ACCESS] = { IBV_WC_REM_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR },
		[QP_ERROR_RECEIVE_LENGTH] = { IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR },
		[QP_ERROR_RECEIVE_PROTECTION] = { IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR },
		[QP_ERROR_FATAL] = { IBV_WC_REM_OP_ERR, IBV_WC_WR_FLUSH_ERR, true,
				     IBV_EVENT_QP_FATAL },
		[QP_ERROR_REPORTED] = { IBV_WC_REM_OP_ERR, IBV_WC_WR_FLUSH_ERR },
	};

	return &effects[error < ARRAY_SIZE(effects) ? error : QP_ERROR_FATAL];
}
