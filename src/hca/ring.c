#include "hca/ring.h"

#include "hca/arrival.h"
#include "ipc/explain.h"
#include "util/os.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHAIN_PAUSE_NS 2500

static bool adopt(struct cq *cq, uint64_t offset, const struct lane_record *header)
{
	uint32_t cell_count = header->cell_count;
	struct lane *lanes = reallocarray(cq->lanes, cq->lane_count + 1, sizeof(*lanes));

	if (!lanes)
		return false;
	cq->lanes = lanes;
	lanes[cq->lane_count] = (struct lane){
		.record = os_map_shared(session.arena.fd, offset, lane_bytes(cell_count)),
		.mask = cell_count - 1,
		.producer_id = header->producer_id,
		.offset = offset,
	};
	if (!lanes[cq->lane_count].record)
		return false;
	cq->lane_count++;
	return true;
}

static COLD void adopt_new_lanes(struct cq *cq)
{
	uint64_t offset = atomic_exchange(&cq->record->new_lanes, 0);
	struct lane_record header;
	int cancellation;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
	for (; offset; offset = header.next) {
		if (pread(session.arena.fd, &header, sizeof(header), (off_t)offset) !=
		    sizeof(header))
			header = (struct lane_record){ 0 };
		else if (adopt(cq, offset, &header))
			continue;
		/* Its producer lets go of a lane that has been emptied. */
		os_punch(session.arena.fd, offset,
			 align_up(lane_bytes(header.cell_count), os_page_size()));
		explain("it cannot map the lane of a peer");
		cq->ignores_overrun = false;
		if (!cq->overrun)
			cq_fail(cq);
	}
	pthread_setcancelstate(cancellation, NULL);
}

static ALWAYS_INLINE struct cell *peek(const struct lane *lane)
{
	struct cell *cell = &lane->record->cells[lane->head & lane->mask];

	/* Pairs with the producer's store of the stamp. */
	return load_acquire(&cell->stamp) == lane->head + 1 ? cell : NULL;
}

static ALWAYS_INLINE void advance(struct lane *lane, const struct arrival *arrival)
{
	uint32_t first = lane->head & lane->mask;

	/* Payload that is left where a stamp goes must not pass for one on the next lap. */
	for (uint32_t i = 1; i < arrival->cells && first + i <= lane->mask; i++)
		store_relaxed(&lane->record->cells[first + i].stamp, lane->head + i);
	lane->head += arrival->cells;
	lane->consumed++;
}

static ALWAYS_INLINE void give_credit(struct lane *lane, uint32_t room)
{
	store_release(&lane->record->credit, (uint64_t)lane->head << 32 | (lane->consumed + room));
}

/*
 * Each look at the cell that a producer is about to fill takes the line from it, and parsing its
 * next frame then waits for that store. So a consumer that has caught up with a chain stays away.
 */
static NOINLINE struct cell *peek_later(const struct lane *lane)
{
	for (uint64_t end_ns = os_now_ns() + CHAIN_PAUSE_NS; os_now_ns() < end_ns;)
		cpu_relax();
	return peek(lane);
}

static ALWAYS_INLINE int poll_lane(struct cq *cq, struct lane *lane, int max, struct ibv_wc *wc)
{
	struct cell *cell = peek(lane);
	int got = 0;

	if (!cell)
		return 0;
	do {
		struct arrival arrival = arrival_complete(cq, cell, &wc[got]);

		advance(lane, &arrival);
		if (likely(arrival.qp)) {
			got++;
			cq_notify(cq, arrival.solicited);
		}
		cell = got < max ? peek(lane) : NULL;
		if (unlikely(arrival.is_in_chain) && !cell && got < max)
			cell = peek_later(lane);
	} while (cell);
	give_credit(lane, cq->capacity);
	return got;
}

int lanes_poll(struct cq *cq, int max, struct ibv_wc *wc)
{
	int got = 0;

	if (unlikely(load_relaxed(&cq->record->new_lanes)))
		adopt_new_lanes(cq);
	for (uint32_t turn = 0; turn < cq->lane_count && got < max; turn++) {
		if (++cq->next_lane >= cq->lane_count)
			cq->next_lane = 0;
		got += poll_lane(cq, &cq->lanes[cq->next_lane], max - got, wc + got);
	}
	return got;
}

static void drain_lane(struct cq *cq, struct lane *lane)
{
	for (struct cell *cell; (cell = peek(lane));) {
		if (unlikely(cq->record->wants_times))
			cq->next_extras.time_ns =
				lane_times(lane->record, lane->mask + 1)[lane->head & lane->mask];

		struct arrival arrival = arrival_queue(cq, cell);

		cq->next_extras.time_ns = 0;
		advance(lane, &arrival);
	}
}

void lanes_drain(struct cq *cq)
{
	if (load_acquire(&cq->record->new_lanes))
		adopt_new_lanes(cq);
	for (uint32_t i = 0; i < cq->lane_count; i++)
		drain_lane(cq, &cq->lanes[i]);

	uint32_t room = cq->capacity - load_relaxed(&cq->count);

	for (uint32_t i = 0; i < cq->lane_count; i++) {
		struct lane *lane = &cq->lanes[i];
		uint32_t next = lane->consumed + 1;
		bool due = load_acquire(&lane->record->wanted) == next;

		/* A wish that is granted is forgotten, since its message may never come. */
		if (due && room)
			atomic_compare_exchange_strong(&lane->record->wanted, &next, 0);
		else if (due && !cq->ignores_overrun)
			cq_overflow(cq);
		give_credit(lane, cq->ignores_overrun || cq->overrun ? cq->capacity : room);
	}
}

void lanes_discard(struct cq *cq, uint32_t qp_index)
{
	if (load_acquire(&cq->record->new_lanes))
		adopt_new_lanes(cq);
	for (uint32_t i = 0; i < cq->lane_count; i++) {
		struct lane ahead = cq->lanes[i];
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
	struct lane *lane = &cq->lanes[index];
	size_t bytes = lane_bytes(lane->mask + 1);

	munmap(lane->record, bytes);
	os_punch(session.arena.fd, lane->offset, align_up(bytes, os_page_size()));
	*lane = cq->lanes[--cq->lane_count];
}

void lanes_drop_departed(struct cq *cq)
{
	lanes_drain(cq);
	for (uint32_t i = cq->lane_count; i--;) {
		if (member_is_present(cq->lanes[i].producer_id))
			continue;
		drain_lane(cq, &cq->lanes[i]);
		drop(cq, i);
	}
}

void lanes_drop_all(struct cq *cq)
{
	cq->overrun = true; /* nothing is left to report to */
	adopt_new_lanes(cq);
	while (cq->lane_count)
		drop(cq, 0);
	free(cq->lanes);
}
