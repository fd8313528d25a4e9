#include "hca/cqe_ring.h"

#include "hca/cached_key.h"
#include "hca/dma.h"
#include "ipc/doorbell.h"

#define UPDATE_IS_DUE 1ULL

int cqe_ring_attach(struct cq *cq, const struct cqe_ring *ring)
{
	/* The owner writes CQEs as a visitor, and must then need nothing of the manager. */
	uint64_t offset =
		peer_self(cq->session) ? heap_alloc(&cq->session->heap, sizeof(*ring)) : 0;

	if (!offset)
		return refuse_memory("a CQ");
	cq->ring = memcpy(arena_at(&cq->session->arena, offset), ring, sizeof(*ring));
	store_relaxed(&cq->ring->buffers->room_end, 1U << ring->buffers->log_size);
	cq->record->cqe_ring = offset;
	cq->object.hca->has_cqe_rings = true;
	return 0;
}

static COLD int fail(const struct cqe_writer *writer, enum cqe_ring_failure failure)
{
	if (!guard_store8(&writer->visit->guard, &writer->ring->failure, (uint8_t)failure))
		return -EINTR;
	doorbell_ring(writer->peer, DOORBELL_CQ, writer->cq->id);
	return 0;
}

static bool is_passing(int error)
{
	return error == -EINTR || error == -EBUSY;
}

static ALWAYS_INLINE int store_cqe(const struct cqe_writer *writer, struct cqe_update *update)
{
	struct ibv_sge range = dma_range(update->place, 0, sizeof(struct cqe));
	struct cached_key *cached = writer->cqes;

	if (!cached || unlikely(!writer->visit->may_map) ||
	    (!cached_key_holds(cached, writer->peer->member, range) &&
	     !cached_key_renew(cached, writer->visit, writer->peer, (struct key_use){ 0 }, range)))
		return dma_pass(writer->visit, writer->peer, range, &update->cqe, true);

	char *mapped = to_pointer(range.addr + cached->delta);

	/* Its reader looks no further than the next. */
	prefetch_for_write((uintptr_t)mapped + 3 * sizeof(struct cqe));
	return reach_write_mapped(writer->visit, mapped, (const char *)&update->cqe,
				  (struct span){ 0, sizeof(struct cqe) });
}

/* Each store is one that may be made twice. */
static ALWAYS_INLINE int finish(const struct cqe_writer *writer, struct cqe_update *update,
				uint64_t progress)
{
	const struct guard *guard = &writer->visit->guard;
	struct cqe_ring *ring = writer->ring;
	uint32_t count = (uint32_t)(progress >> 1);
	int ret = store_cqe(writer, update);
	void *word = update->word ? arena_at(writer->peer->arena, update->word) : NULL;

	if (unlikely(ret) && (is_passing(ret) || (ret = fail(writer, RING_IS_UNMAPPED))))
		return ret;
	uint8_t kind = update->cqe.opcode_and_owner;
	bool is_solicited = kind & CQE_SOLICITED || kind >> CQE_OPCODE_SHIFT >= CQE_SIGNATURE_ERROR;

	return (!word || guard_store64(guard, word, update->value)) &&
			       (!is_solicited ||
				guard_store32(guard, &ring->solicited_end, count + 1)) &&
			       guard_store64(guard, &ring->progress, progress + 1)
		       ? 0
		       : -EINTR;
}

static COLD int finish_anothers(const struct cqe_writer *writer)
{
	struct cqe_update update = writer->ring->update;
	int ret = finish(writer, &update, load_relaxed(&writer->ring->progress));

	if (ret)
		visit_unlock(writer->visit, &writer->ring->lock);
	return ret;
}

ALWAYS_INLINE int cqe_ring_open(struct cqe_writer *writer)
{
	if (unlikely(!(writer->ring = arena_at(writer->peer->arena, writer->cq->cqe_ring))))
		return refuse(-EBUSY, "a CQ cannot be mapped");
	if (unlikely(!visit_lock(writer->visit, &writer->ring->lock)))
		return -EINTR;
	return unlikely(load_relaxed(&writer->ring->progress) & UPDATE_IS_DUE)
		       ? finish_anothers(writer)
		       : 0;
}

/* A driver steps over the CQE that ends a resized ring, and leaves its doorbell record behind until
 * it next polls.
 */
static uint32_t count_held(struct cqe_ring *ring, __be32 consumed)
{
	uint64_t written = load_acquire(&ring->progress) >> 1;

	return (uint32_t)min_u64((written - be32toh(consumed)) & CQ_INDEX_MASK,
				 written - cqe_ring_buffer(ring)->first);
}

/* Reads how far the program has come. */
static NOINLINE int find_room(const struct cqe_writer *writer, uint32_t count)
{
	struct cqe_ring *ring = writer->ring;
	struct cqe_buffer *buffer = cqe_ring_buffer(ring);
	uint32_t size = 1U << buffer->log_size % 32;
	__be32 consumed;
	int ret = dma_pass(writer->visit, writer->peer,
			   dma_range(ring->doorbell_record, 0, sizeof(consumed)), &consumed, false);

	if (ret)
		return is_passing(ret) ? ret : fail(writer, RING_IS_UNMAPPED);
	uint32_t held = count_held(ring, consumed);

	if (held >= size)
		return fail(writer, RING_HAS_OVERRUN);
	return guard_store32(&writer->visit->guard, &buffer->room_end, count + size - held)
		       ? 0
		       : -EINTR;
}

ALWAYS_INLINE int cqe_ring_write(const struct cqe_writer *writer, struct cqe_update *update)
{
	const struct guard *guard = &writer->visit->guard;
	struct cqe_ring *ring = writer->ring;
	uint64_t progress = load_relaxed(&ring->progress);
	uint32_t count = (uint32_t)(progress >> 1);
	const struct cqe_buffer *buffer = cqe_ring_buffer(ring);
	unsigned log_size = buffer->log_size % 32;
	int ret = unlikely(count == load_relaxed(&buffer->room_end)) && !ring->ignores_overrun
			  ? find_room(writer, count)
			  : 0;

	if (unlikely(ret))
		return ret;
	/* A CQ in error loses the CQE, and the receive is spent all the same. */
	if (unlikely(load_relaxed(&ring->failure))) {
		void *word = update->word ? arena_at(writer->peer->arena, update->word) : NULL;

		return !word || guard_store64(guard, word, update->value) ? 0 : -EINTR;
	}
	update->cqe.opcode_and_owner =
		(uint8_t)((update->cqe.opcode_and_owner & ~1U) | (count >> log_size & 1));
	update->place = buffer->cqes;
	update->place.address +=
		(((count & ((1U << log_size) - 1)) + 1ULL) << buffer->log_stride % 32) -
		sizeof(struct cqe);
	if (unlikely(!guard_copy(guard, &ring->update, update, sizeof(*update)) ||
		     !guard_store64(guard, &ring->progress, progress | UPDATE_IS_DUE)))
		return -EINTR;
	if (unlikely(finish(writer, update, progress | UPDATE_IS_DUE)))
		doorbell_ring(writer->peer, DOORBELL_CQ, writer->cq->id);
	return 0;
}

/* The owner arms under the lock, so one of the two sees what the other has done. */
static NOINLINE void close_armed(const struct cqe_writer *writer, uint32_t arming)
{
	struct cqe_ring *ring = writer->ring;
	bool rings =
		((arming & CQ_ARMING_MASK) == CQ_ARMED ||
		 load_relaxed(&ring->solicited_end) == cqe_ring_written(ring)) &&
		(arming != load_relaxed(&ring->arming_rung) || load_relaxed(&ring->is_moderated));

	visit_unlock(writer->visit, &ring->lock);
	if (!rings)
		return;
	doorbell_ring(writer->peer, DOORBELL_CQ, writer->cq->id);
	guard_store32(&writer->visit->guard, &ring->arming_rung, arming);
}

ALWAYS_INLINE void cqe_ring_close(const struct cqe_writer *writer)
{
	uint32_t arming = load_relaxed(&writer->cq->arming);

	if (unlikely(arming & CQ_ARMING_MASK))
		close_armed(writer, arming);
	else
		visit_unlock(writer->visit, &writer->ring->lock);
}

/* ---- The owner ---- */

struct own_work {
	struct cq *cq;
	struct cqe_update *update;
	const struct cqe_buffer *resized;
};

static int write_at_home(struct visit *visit, struct peer *self, const void *argument)
{
	const struct own_work *work = argument;
	struct cqe_writer writer = { visit, self, work->cq->record };
	int ret = cqe_ring_open(&writer);

	if (unlikely(ret))
		return ret;
	ret = work->update ? cqe_ring_write(&writer, work->update) : 0;
	visit_unlock(visit, &writer.ring->lock);
	return ret;
}

void cqe_ring_write_own(struct cq *cq, struct cqe_update *update)
{
	if (unlikely(dma_work_at_home(cq->session, write_at_home,
				      &(struct own_work){ cq, update }))) {
		scoped_lock(&cq->lock, LOCK_CQ);
		if (!cq->overrun)
			cq_fail(cq);
	}
	if (unlikely(load_relaxed(&cq->record->arming) & CQ_ARMING_MASK))
		cqe_ring_notify(cq);
}

void cqe_ring_notify(struct cq *cq)
{
	struct cqe_ring *ring = cq->ring;
	uint8_t failure = load_relaxed(&ring->failure);

	scoped_lock(&cq->lock, LOCK_CQ);
	if (failure && !cq->overrun) {
		if (failure == RING_HAS_OVERRUN)
			explain("it overran: it holds %u CQEs that the consumer counter of its "
				"doorbell "
				"record has not passed, and another came",
				1U << cqe_ring_buffer(ring)->log_size);
		else
			explain("its buffer or its doorbell record has been unmapped");
		cq_fail(cq);
	}

	uint32_t solicited_end = load_acquire(&ring->solicited_end),
		 written = cqe_ring_written(ring), arming;

	while ((int32_t)(written - cq->looked_at) > 0 &&
	       (arming = load_relaxed(&cq->record->arming) & CQ_ARMING_MASK)) {
		if (arming == CQ_ARMED_SOLICITED &&
		    solicited_end - cq->looked_at - 1 >= written - cq->looked_at)
			return;
		cq->notified = cq->looked_at =
			arming == CQ_ARMED ? cq->looked_at + 1 : solicited_end;
		cq_fire(cq, true);
	}
}

void cqe_ring_arm(struct cq *cq, uint32_t consumed, bool solicited_only)
{
	lock_acquire(&cq->lock, LOCK_CQ);
	uint32_t written = cqe_ring_written(cq->ring);
	uint32_t unseen = (written - consumed) & CQ_INDEX_MASK;

	/* The program may have read a CQE that its writer has yet to count. */
	cq->looked_at =
		unseen == CQ_INDEX_MASK
			? written + 1
			: written - (uint32_t)min_u64(unseen,
						      1ULL << cqe_ring_buffer(cq->ring)->log_size);
	/* perftest arms before it polls, and takes a second event for a completion that is yet to
	 * come. */
	bool skips = cq->notified - cq->looked_at - 1 < written - cq->looked_at &&
		     unseen != CQ_INDEX_MASK && !cq->moderation.held;

	if (skips)
		cq->looked_at = cq->notified;
	cq->moderation.held = 0;
	cq_rearm(cq, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
	lock_release(&cq->lock, LOCK_CQ);
	cqe_ring_write_own(cq, NULL);
	if (skips && cq->object.hca->front->note_unfinished)
		cq->object.hca->front->note_unfinished(cq);
	if (load_relaxed(&cq->wire_users))
		cq->object.hca->network->stop_polling(cq->object.hca);
}

uint32_t cqe_ring_unread(struct cq *cq)
{
	__be32 consumed;

	if (!dma_read_own(cq->session, dma_range(cq->ring->doorbell_record, 0, sizeof(consumed)),
			  &consumed))
		return 0;

	uint32_t unread = (cqe_ring_written(cq->ring) - be32toh(consumed)) & CQ_INDEX_MASK;

	/* The program may have read a CQE that its writer has yet to count. */
	return unread <= CQ_INDEX_MASK / 2 ? count_held(cq->ring, consumed) : 0;
}

static int end_old_ring(struct visit *visit, struct peer *self, const void *argument)
{
	const struct own_work *work = argument;
	struct cqe_writer writer = { visit, self, work->cq->record };
	__be32 consumed = 0;
	int ret = cqe_ring_open(&writer);

	if (ret)
		return ret;
	ret = dma_pass(visit, self, dma_range(writer.ring->doorbell_record, 0, sizeof(consumed)),
		       &consumed, false);
	uint32_t held = count_held(writer.ring, consumed);
	struct cqe_buffer *next = &writer.ring->buffers[work->update->value % 2];

	if (!ret &&
	    (load_relaxed(&writer.ring->failure) ||
	     held >> min_u64(work->resized->log_size, cqe_ring_buffer(writer.ring)->log_size)))
		ret = refuse(-EINVAL,
			     "%u entries cannot hold the %u completions, or the CQ is in error",
			     (1U << work->resized->log_size) - 1, held);
	next->first = (load_relaxed(&writer.ring->progress) >> 1) + 1 - held;
	store_relaxed(&next->room_end, cqe_ring_written(writer.ring) + 1);
	ret = ret ?: cqe_ring_write(&writer, work->update);
	visit_unlock(visit, &writer.ring->lock);
	return ret;
}

int cqe_ring_resize(struct cq *cq, const struct cqe_buffer *buffer)
{
	struct cqe_ring *ring = cq->ring;
	struct cqe_update last = { .cqe.opcode_and_owner = CQE_RESIZE << CQE_OPCODE_SHIFT,
				   cq->record->cqe_ring + offsetof(struct cqe_ring, resizes),
				   load_relaxed(&ring->resizes) + 1 };

	memcpy(&ring->buffers[last.value % 2], buffer, sizeof(*buffer));
	int ret = dma_work_at_home(cq->session, end_old_ring,
				   &(struct own_work){ cq, &last, buffer });

	if (!ret)
		cqe_ring_write_own(cq, NULL);
	return ret;
}
