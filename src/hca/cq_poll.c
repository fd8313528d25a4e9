#include "hca/cq_poll.h"

#include "hca/cqe_ring.h"
#include "hca/idle.h"
#include "hca/ring.h"
#include "hca/sq_run.h"

/* Keeps a program that always has a send completion waiting from starving its receives. */
#define ENTRY_POLLS_BEFORE_RINGS 16

/* Keeps a poll short however many queue pairs wait. */
#define STALLED_PER_POLL 4

static NOINLINE void retry_stalled(struct cq *cq)
{
	uint64_t turns = min_u64(load_relaxed(&cq->stalled_count), STALLED_PER_POLL);

	while (turns--) {
		struct qp *qp = NULL;

		lock_acquire(&cq->lock, LOCK_CQ);
		if (!list_empty(&cq->stalled)) {
			qp = container_of(cq->stalled.next, struct qp, sq.stalled_node);
			list_remove(&qp->sq.stalled_node);
			list_append(&cq->stalled, &qp->sq.stalled_node);
			if (!lock_try(&qp->lock, LOCK_QP))
				qp = NULL;
		}
		lock_release(&cq->lock, LOCK_CQ);
		if (qp) {
			sq_retry_from_poll(qp);
			lock_release(&qp->lock, LOCK_QP);
		}
	}
}

static ALWAYS_INLINE int poll_entries(struct cq *cq, int max, struct ibv_wc *wc)
{
	uint32_t count = load_relaxed(&cq->count);
	uint32_t taken = (uint32_t)min_u64(count, (uint32_t)max);

	for (uint32_t i = 0; i < taken; i++) {
		const struct completion *entry = &cq->entries[(cq->head + i) & cq->capacity];

		wc[i] = entry->wc;
		if (entry->is_send)
			store_release(&entry->user->retired, entry->sends_retired);
	}
	/*
	 * Starting over keeps the private queue's used part in the cache, and the rest untouched.
	 */
	cq->head = taken == count ? 0 : cq->head + taken;
	store_relaxed(&cq->count, count - taken);
	return (int)taken;
}

static ALWAYS_INLINE void drive(struct cq *cq)
{
	if (unlikely(load_relaxed(&cq->stalled_count)) && !load_relaxed(&cq->count))
		retry_stalled(cq);
	if (unlikely(load_relaxed(&cq->wire_users)) && !load_relaxed(&cq->count))
		cq->object.hca->network->poll(cq->object.hca,
					      load_relaxed(&cq->record->arming) & CQ_ARMING_MASK);
}

static ALWAYS_INLINE void note_poll(struct cq *cq, int got)
{
	waiter_note_poll(&cq->poller, got);
	idle_note_poll(cq->session, got);
}

static COLD int refuse_overrun(const struct cq *cq)
{
	return refuse(-EOVERFLOW, "CQ %u has overrun its %u entries, or is in error",
		      cq->record->id, cq->capacity);
}

int cq_poll(struct cq *cq, int max, struct ibv_wc *wc)
{
	int got = 0;

	if (object_is_inherited(&cq->object))
		return object_check(&cq->object);
	if (unlikely(max <= 0))
		return max ? refuse(-EINVAL, "num_entries is %d", max) : 0;
	drive(cq);
	lock_acquire(&cq->lock, LOCK_CQ);
	if (load_relaxed(&cq->count)) {
		got = poll_entries(cq, max, wc);
		if (got == max && unlikely(++cq->entry_polls >= ENTRY_POLLS_BEFORE_RINGS)) {
			cq->entry_polls = 0;
			rings_drain(cq);
		}
	}
	if (unlikely(cq->overrun))
		got = got ? got : refuse_overrun(cq);
	else if (got < max && rings_exist(cq))
		got += rings_poll(cq, max - got, wc + got);
	lock_release(&cq->lock, LOCK_CQ);
	note_poll(cq, got);
	return got;
}

bool cq_poll_in_vain(struct cq *cq)
{
	uint32_t written;

	if (object_is_inherited(&cq->object))
		return false;
	/* Otherwise only peers write to it, and the line of its count is theirs. */
	if (likely(!load_relaxed(&cq->stalled_count) && !load_relaxed(&cq->wire_users))) {
		note_poll(cq, 0);
		return false;
	}
	written = cqe_ring_written(cq->ring);
	drive(cq);
	written = cqe_ring_written(cq->ring) - written;
	note_poll(cq, (int)written);
	return written;
}

int cq_poll_with_extras(struct cq *cq, struct ibv_wc *wc, struct completion_extras *extras)
{
	if (likely(!cq->extras) || object_is_inherited(&cq->object))
		return cq_poll(cq, 1, wc);
	drive(cq);
	lock_acquire(&cq->lock, LOCK_CQ);
	rings_drain(cq);
	if (load_relaxed(&cq->count))
		*extras = cq->extras[cq->head & cq->capacity];

	int got = poll_entries(cq, 1, wc);

	if (!got && cq->overrun)
		got = refuse_overrun(cq);
	lock_release(&cq->lock, LOCK_CQ);
	note_poll(cq, got);
	return got;
}
