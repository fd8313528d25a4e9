#include "hca/ring.h"

#include "hca/arrival.h"
#include "util/mapping.h"

static bool adopt(struct cq *cq, uint64_t offset, const struct ring_record *header)
{
	uint32_t cell_count = header->cell_count;
	struct ring *rings = reallocarray(cq->rings, cq->ring_count + 1, sizeof(*rings));

	if (!rings)
		return false;
	cq->rings = rings;
	rings[cq->ring_count] = (struct ring){
		.record = mapping_create_shared(cq->session->arena.fd, offset,
						ring_bytes(cell_count)),
		.mask = cell_count - 1,
		.producer_id = header->producer_id,
		.offset = offset,
	};
	if (!rings[cq->ring_count].record)
		return false;
	cq->ring_count++;
	return true;
}

static COLD void adopt_new_rings(struct cq *cq)
{
	uint64_t offset = atomic_exchange(&cq->record->new_rings, 0);
	struct ring_record header;
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	for (; offset; offset = header.next) {
		if (pread(cq->session->arena.fd, &header, sizeof(header), (off_t)offset) !=
		    sizeof(header))
			header = (struct ring_record){ 0 };
		else if (adopt(cq, offset, &header))
			continue;
		/* Its producer lets go of a completion ring that has been emptied. */
		os_punch(cq->session->arena.fd, offset,
			 align_up(ring_bytes(header.cell_count), os_page_size()));
		explain("it cannot map the completion ring of a peer");
		cq->ignores_overrun = false;
		if (!cq->overrun)
			cq_fail(cq);
	}
	pthread_setcancelstate(cancellation, NULL);
}

static ALWAYS_INLINE struct cell *peek(const struct ring *ring)
{
	struct cell *cell = &ring->record->cells[ring->head & ring->mask];

	/* Pairs with the producer's store of the stamp. */
	return load_acquire(&cell->stamp) == ring->head + 1 ? cell : NULL;
}

static ALWAYS_INLINE void advance(struct ring *ring, const struct arrival *arrival)
{
	uint32_t first = ring->head & ring->mask;

	/* Payload that is left where a stamp goes must not pass for one on the next lap. */
	for (uint32_t i = 1; i < arrival->cells && first + i <= ring->mask; i++)
		store_relaxed(&ring->record->cells[first + i].stamp, ring->head + i);
	ring->head += arrival->cells;
	ring->consumed++;
}

static ALWAYS_INLINE void give_credit(struct ring *ring, uint32_t room)
{
	store_release(&ring->record->credit, (uint64_t)ring->head << 32 | (ring->consumed + room));
}

static ALWAYS_INLINE int poll_ring(struct cq *cq, struct ring *ring, int max, struct ibv_wc *wc)
{
	struct cell *cell = peek(ring);
	int got = 0;

	if (!cell)
		return 0;
	do {
		struct arrival arrival = arrival_complete(cq, cell, &wc[got]);

		advance(ring, &arrival);
		if (likely(arrival.qp)) {
			got++;
			cq_notify(cq, arrival.solicited);
		}
		cell = got < max ? peek(ring) : NULL;
	} while (cell);
	give_credit(ring, cq->capacity);
	return got;
}

int rings_poll(struct cq *cq, int max, struct ibv_wc *wc)
{
	int got = 0;

	if (unlikely(load_relaxed(&cq->record->new_rings)))
		adopt_new_rings(cq);
	for (uint32_t turn = 0; turn < cq->ring_count && got < max; turn++) {
		if (++cq->next_ring >= cq->ring_count)
			cq->next_ring = 0;
		got += poll_ring(cq, &cq->rings[cq->next_ring], max - got, wc + got);
	}
	return got;
}

static void drain_ring(struct cq *cq, struct ring *ring)
{
	for (struct cell *cell; (cell = peek(ring));) {
		if (unlikely(cq->record->wants_times))
			cq->next_extras.time_ns =
				ring_times(ring->record, ring->mask + 1)[ring->head & ring->mask];

		struct arrival arrival = arrival_queue(cq, cell);

		cq->next_extras.time_ns = 0;
		advance(ring, &arrival);
	}
}

void rings_drain(struct cq *cq)
{
	if (load_acquire(&cq->record->new_rings))
		adopt_new_rings(cq);
	for (uint32_t i = 0; i < cq->ring_count; i++)
		drain_ring(cq, &cq->rings[i]);

	uint32_t room = cq->capacity - load_relaxed(&cq->count);

	for (uint32_t i = 0; i < cq->ring_count; i++) {
		struct ring *ring = &cq->rings[i];
		uint32_t next = ring->consumed + 1;
		bool due = load_acquire(&ring->record->wanted) == next;

		/* A wish that is granted is forgotten, since its message may never come. */
		if (due && room)
			atomic_compare_exchange_strong(&ring->record->wanted, &next, 0);
		else if (due && !cq->ignores_overrun)
			cq_overflow(cq);
		give_credit(ring, cq->ignores_overrun || cq->overrun ? cq->capacity : room);
	}
}

uint32_t rings_count(struct cq *cq)
{
	uint32_t count = 0;

	if (load_acquire(&cq->record->new_rings))
		adopt_new_rings(cq);
	for (uint32_t i = 0; i < cq->ring_count; i++) {
		struct ring ahead = cq->rings[i];

		for (struct cell *cell; (cell = peek(&ahead)); ahead.head += arrival_cells(cell))
			count += cell->qp_index != NO_QP_INDEX;
	}
	return count;
}

void rings_discard(struct cq *cq, uint32_t qp_index)
{
	if (load_acquire(&cq->record->new_rings))
		adopt_new_rings(cq);
	for (uint32_t i = 0; i < cq->ring_count; i++) {
		struct ring ahead = cq->rings[i];
		struct ibv_wc unused;

		for (struct cell *cell; (cell = peek(&ahead)); ahead.head += arrival_cells(cell)) {
			if (cell->qp_index != qp_index)
				continue;
			/* A datagram has taken no receive yet. */
			if (!(cell_flags(cell) & CELL_DATAGRAM))
				arrival_complete(cq, cell, &unused);
			cell->qp_index = NO_QP_INDEX;
		}
	}
}

static void drop(struct cq *cq, uint32_t index)
{
	struct ring *ring = &cq->rings[index];
	size_t bytes = ring_bytes(ring->mask + 1);

	munmap(ring->record, bytes);
	os_punch(cq->session->arena.fd, ring->offset, align_up(bytes, os_page_size()));
	*ring = cq->rings[--cq->ring_count];
}

void rings_drop_departed(struct cq *cq)
{
	rings_drain(cq);
	for (uint32_t i = cq->ring_count; i--;) {
		if (member_is_present(cq->session, cq->rings[i].producer_id))
			continue;
		drain_ring(cq, &cq->rings[i]);
		drop(cq, i);
	}
}

void rings_drop_all(struct cq *cq)
{
	cq->overrun = true; /* nothing is left to report to */
	adopt_new_rings(cq);
	while (cq->ring_count)
		drop(cq, 0);
	free(cq->rings);
}
