#include "hca/rq.h"

#include "ipc/doorbell.h"

static size_t block_bytes(const struct rq *rq, uint32_t slots)
{
	return (size_t)slots * (rq->layout.stride + (rq->shared ? sizeof(uint32_t) : 0));
}

/* Gives the queue a block of `slots` WQEs, with the contents of the one that it had. */
static int grow(struct rq *rq, uint32_t slots)
{
	struct receive_note *notes = reallocarray(rq->notes, slots, sizeof(*notes));

	if (!notes)
		return refuse_memory("a receive queue");
	rq->notes = notes;
	if (rq->shared) {
		uint32_t *numbers = reallocarray(rq->free_numbers, slots, sizeof(*numbers));

		if (!numbers)
			return refuse_memory("a receive queue");
		rq->free_numbers = numbers;
	}

	uint64_t block = heap_alloc(&rq->session->heap, block_bytes(rq, slots));
	struct rq_layout old = rq->layout;

	if (!block)
		return refuse_memory("a receive queue");
	rq->layout.wqes = arena_at(&rq->session->arena, block);
	rq->layout.mask = slots - 1;
	if (rq->block) {
		store_release(&rq->record->block, 0);
		visit_quiesce(rq->session);
		memcpy(rq->layout.wqes, old.wqes, (size_t)rq->used_numbers * old.stride);
		for (uint64_t at = load_relaxed(&rq->record->taken); at != rq->posted; at++)
			*rq_ring_entry(&rq->layout, at) = *rq_ring_entry(&old, at);
		heap_free(&rq->session->heap, rq->block, block_bytes(rq, old.mask + 1));
	}
	rq->block = block;
	rq->record->log_slots = log2_ceil(slots);
	store_release(&rq->record->block, block);
	return 0;
}

int rq_init(struct rq *rq, const struct pd *pd, uint32_t max_wr, uint32_t max_sge, bool shared)
{
	*rq = (struct rq){
		.session = pd->object.context->session,
		.record_offset =
			heap_alloc(&pd->object.context->session->heap, sizeof(*rq->record)),
		.shared = shared,
		.max_sge = max_sge,
		.pd = pd->handle,
		.layout.stride = (uint32_t)(sizeof(struct receive_wqe) +
					    max_u64(max_sge, 1) * sizeof(struct ibv_sge)),
		.max_wr = max_wr,
	};
	if (!rq->record_offset)
		return refuse_memory("a receive queue");
	pd_init_lock(pd, &rq->lock);
	list_init(&rq->waiters);
	rq->record = arena_at(&rq->session->arena, rq->record_offset);
	*rq->record = (struct rq_record){
		.stride = rq->layout.stride,
		.max_sge = max_sge,
		.pd = pd->handle,
		.shared = rq->shared,
	};

	int ret = grow(rq, (uint32_t)pow2_ceil(max_wr));

	if (ret)
		rq_fini(rq);
	return ret;
}

void rq_fini(struct rq *rq)
{
	if (rq->block)
		heap_free(&rq->session->heap, rq->block, block_bytes(rq, rq->layout.mask + 1));
	heap_free(&rq->session->heap, rq->record_offset, sizeof(*rq->record));
	free(rq->notes);
	free(rq->free_numbers);
}

int rq_resize(struct rq *rq, uint32_t max_wr)
{
	int ret = 0;

	scoped_lock(&rq->lock, LOCK_RQ);
	if (rq->posted - load_relaxed(&rq->completed) > max_wr)
		ret = refuse(-EINVAL, "a queue of %u cannot hold the receives that are posted",
			     max_wr);
	else if (max_wr > rq->layout.mask + 1)
		ret = grow(rq, (uint32_t)pow2_ceil(max_wr));
	if (!ret)
		rq->max_wr = max_wr;
	return ret;
}

/* Needs the lock. */
static uint64_t receives_left(const struct rq *rq)
{
	return rq->posted - load_relaxed(rq->shared ? &rq->record->taken : &rq->completed);
}

bool rq_await(struct rq *rq, struct rq_waiter *waiter)
{
	scoped_lock(&rq->lock, LOCK_RQ);

	bool waits = !receives_left(rq);

	if (waits && list_empty(&waiter->node)) {
		list_append(&rq->waiters, &waiter->node);
		waiter->rq = rq;
		rq->record->wanted = 1;
	}
	return waits;
}

void rq_cancel_wait(struct rq_waiter *waiter)
{
	if (!waiter->rq)
		return;
	lock_acquire(&waiter->rq->lock, LOCK_RQ);
	list_remove(&waiter->node);
	lock_release(&waiter->rq->lock, LOCK_RQ);
	waiter->rq = NULL;
}

/* Of those that share a queue, no more are woken than it has receives. */
static void wake_waiters(struct rq *rq)
{
	scoped_lock(&rq->lock, LOCK_RQ);

	uint64_t receives = receives_left(rq);

	list_for_each(struct rq_waiter, waiter, &rq->waiters, node) {
		if (!receives--) {
			rq->record->wanted = 1;
			break;
		}
		list_remove(&waiter->node);
		waiter->wake(waiter->qp);
	}
}

COLD void rq_wake_senders(struct rq *rq)
{
	if (!atomic_exchange(&rq->record->wanted, 0))
		return;
	doorbell_wake_sleepers(rq->session);
	wake_waiters(rq);
}
