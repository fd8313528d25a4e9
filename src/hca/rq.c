#include "hca/rq.h"

#include "ipc/doorbell.h"

static uint32_t stride_for(uint32_t max_sge)
{
	return (uint32_t)(sizeof(struct receive_wqe) +
			  max_u64(max_sge, 1) * sizeof(struct ibv_sge));
}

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
		.layout.stride = stride_for(max_sge),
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
	if (rq->ring)
		heap_free(&rq->session->heap, rq->record->wqe_ring, sizeof(*rq->ring));
	heap_free(&rq->session->heap, rq->record_offset, sizeof(*rq->record));
	free(rq->notes);
	free(rq->free_numbers);
}

static int reshape(struct rq *rq, uint32_t slots, uint32_t max_sge)
{
	heap_free(&rq->session->heap, rq->block, block_bytes(rq, rq->layout.mask + 1));
	store_release(&rq->record->block, rq->block = 0);
	rq->record->max_sge = rq->max_sge = max_sge;
	rq->record->stride = rq->layout.stride = stride_for(max_sge);
	int ret = grow(rq, slots);

	/* An earlier queue's claim must not pass for one of this. */
	for (uint32_t i = 0; !ret && rq->shared && i < slots; i++)
		store_relaxed(&rq_wqe(&rq->layout, i)->claim, CLAIM_COMPLETED);
	return ret;
}

int rq_resize(struct rq *rq, uint32_t max_wr)
{
	int ret = 0;

	if (rq->ring)
		return refuse(-EINVAL, "a queue in the program's memory cannot be resized");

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
	return load_acquire(&rq->record->posted) - rq_taken(rq);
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
	rq_refresh(rq);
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

int rq_attach_ring(struct rq *rq, const struct wqe_ring *ring, unsigned log_size)
{
	uint32_t segments = (1U << ring->log_stride) / SEGMENT_BYTES;

	if (ring->log_stride > log2_ceil(MAX_RING_STRIDE) || segments <= ring->first_segment)
		return refuse(-EINVAL, "a receive WQE of 2^%u bytes is outside %u to %u",
			      ring->log_stride, (ring->first_segment + 1U) * SEGMENT_BYTES,
			      MAX_RING_STRIDE);
	uint64_t offset = heap_alloc(&rq->session->heap, sizeof(*ring));
	int ret = offset ? reshape(rq, 1U << log_size,
				   (uint32_t)min_u64(segments - ring->first_segment, MAX_SGE))
			 : refuse_memory("a receive queue");

	if (ret) {
		if (offset)
			heap_free(&rq->session->heap, offset, sizeof(*ring));
		return ret;
	}
	rq->ring = memcpy(arena_at(&rq->session->arena, offset), ring, sizeof(*ring));
	rq->record->wqe_ring = offset;
	if (rq->shared)
		store_relaxed(rq_ring_entry(&rq->layout, 0), 0);
	return 0;
}
