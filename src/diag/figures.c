#include "diag/figures.h"

#include "hca/cqe_ring.h"
#include "hca/dma.h"
#include "hca/ring.h"
#include "ipc/inquiry.h"

bool figures_grow(void *array, uint32_t *end, uint32_t new_end, size_t size)
{
	char **items = array, *longer;

	if (new_end <= *end)
		return true;
	if (!(longer = reallocarray(*items, new_end, size)))
		return false;
	memset(longer + *end * size, 0, (new_end - *end) * size);
	*items = longer;
	*end = new_end;
	return true;
}

static uint32_t number_of(const struct cq *cq)
{
	return cq ? cq->number : NO_CQ;
}

static void measure_sends(struct qp *qp, struct qp_figures *figures)
{
	scoped_lock(&qp->lock, LOCK_QP);
	figures->posted = qp->sq.posted;
	figures->executed = qp->sq.executed;
	figures->retired = qp->ring ? qp->sq.executed : load_relaxed(&qp->sq.user.retired);
	if (figures->posted == figures->executed)
		return;

	const struct request *oldest = sq_request(&qp->sq, qp->sq.executed);

	figures->oldest_send = oldest->wr_id;
	snprintf(figures->oldest_opcode, sizeof(figures->oldest_opcode), "%s",
		 opcodes[oldest->opcode].name);
}

/* The program counts in 16 bits what it has posted. */
static void measure_ring(const struct rq *rq, struct qp_figures *figures)
{
	uint64_t taken = rq_taken(rq);
	__be32 counter;

	if (dma_read_own(rq->session, dma_range(rq->ring->doorbell_record, 0, sizeof(counter)),
			 &counter))
		figures->receives = (uint16_t)(be32toh(counter) - taken);
	figures->receives_ever = taken + figures->receives;
	figures->oldest_receive = taken & rq->layout.mask;
}

static void measure_receives(struct rq *rq, struct qp_figures *figures)
{
	scoped_lock(&rq->lock, LOCK_RQ);

	uint64_t taken = rq_taken(rq);

	figures->receives = (uint32_t)(rq->posted - taken);
	figures->receives_ever = rq->posted;
	if (figures->receives)
		figures->oldest_receive =
			rq->notes[(rq->shared ? *rq_ring_entry(&rq->layout, taken) : taken) &
				  rq->layout.mask]
				.wr_id;
}

/* Returns whether anything has changed. */
static bool measure_qp(struct qp *qp, struct qp_figures *figures, uint64_t now_ns)
{
	struct qp_figures old = *figures;

	*figures = (struct qp_figures){ 0 };
	if (!qp || !qp->record)
		return old.qpn;
	*figures = (struct qp_figures){ qp->qpn, number_of(qp->send_cq), number_of(qp->recv_cq),
					.is_ring = qp->ring || (qp->rq && qp->rq->ring) };
	measure_sends(qp, figures);
	if (qp->rq && qp->rq->record)
		(qp->rq->ring ? measure_ring(qp->rq, figures) : measure_receives(qp->rq, figures));

	bool has_moved = old.qpn != figures->qpn || old.executed != figures->executed;

	figures->moved_ns =
		has_moved || (old.posted == old.executed && figures->posted != old.posted)
			? now_ns
			: old.moved_ns;
	return has_moved || old.posted != figures->posted || old.receives != figures->receives ||
	       old.receives_ever != figures->receives_ever;
}

static uint32_t count_completions(struct cq *cq)
{
	if (cq->ring)
		return cqe_ring_unread(cq);
	scoped_lock(&cq->lock, LOCK_CQ);
	return load_relaxed(&cq->count) + rings_count(cq);
}

static void measure_cq(struct cq *cq, struct cq_figures *figures, uint64_t now_ns)
{
	struct cq_figures old = *figures;

	*figures = (struct cq_figures){ 0 };
	if (!cq || cq->object.is_hidden)
		return;
	*figures = (struct cq_figures){ cq->record->serial, count_completions(cq),
					cq->ring ? (1U << cqe_ring_buffer(cq->ring)->log_size) - 1
						 : cq->capacity,
					load_relaxed(&cq->record->arming) & CQ_ARMING_MASK,
					cq->record->has_channel };
	figures->emptied_ns =
		old.serial == figures->serial && old.completions && figures->completions
			? old.emptied_ns
			: now_ns;
}

bool figures_take(struct figures *figures, struct hca *hca, uint64_t now_ns)
{
	struct arena *arena = &hca->session.arena;

	if (!figures_grow(&figures->qps, &figures->qp_end, hca->qps.end, sizeof(*figures->qps)) ||
	    !figures_grow(&figures->cqs, &figures->cq_end, hca->cqs.end, sizeof(*figures->cqs)))
		return false;
	for (uint32_t i = 0; i < figures->qp_end; i++)
		if (measure_qp(qp_by_index(hca, i), &figures->qps[i], now_ns))
			figures->changed_ns = now_ns;
	for (uint32_t i = 0; i < figures->cq_end; i++)
		measure_cq(table_get(&hca->cqs, i), &figures->cqs[i], now_ns);
	inquiry_write(arena, INQUIRY_QPS, 0, figures->qps, figures->qp_end * sizeof(*figures->qps));
	inquiry_write(arena, INQUIRY_CQS, 0, figures->cqs, figures->cq_end * sizeof(*figures->cqs));
	arena->header->inquiry.qp_end = figures->qp_end;
	arena->header->inquiry.cq_end = figures->cq_end;
	return true;
}
