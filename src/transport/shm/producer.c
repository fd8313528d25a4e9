#include "transport/shm/producer.h"

#include "ipc/doorbell.h"
#include "util/mapping.h"

#define MIN_CELLS 256
#define MAX_CELLS 8192

/* A consumer that polls makes room by itself, sooner than its progress thread could. */
#define ASK_FOR_ROOM_AFTER_NS (200 * NS_PER_US)

void producers_init(struct producers *all)
{
	pthread_mutex_init(&all->mutex, NULL);
}

static struct list *bucket_of(struct producers *all, uint32_t peer_id, uint32_t cq_serial)
{
	struct list *bucket = &all->buckets[(peer_id * 31 + cq_serial) % PRODUCER_BUCKETS];

	if (!bucket->next)
		list_init(bucket);
	return bucket;
}

/* The consumer does not use the completion ring, or not any more. */
static void destroy(struct producer *producer)
{
	size_t bytes = ring_bytes(producer->cell_count);

	munmap(producer->record, bytes);
	if (!producer->writes_cqes)
		os_punch(producer->peer->arena->fd, producer->offset,
			 align_up(bytes, os_page_size()));
	peer_put(producer->peer);
	free(producer);
}

static void drop_if_unused(struct producers *all, struct producer *producer)
{
	if (producer->references > 1 ||
	    (peer_is_present(producer->peer) && producer->record->cell_count))
		return;
	list_remove(&producer->node);
	all->count--;
	destroy(producer);
}

static void sweep_locked(struct producers *all)
{
	for (unsigned i = 0; all->count && i < PRODUCER_BUCKETS; i++) {
		if (!all->buckets[i].next)
			continue;
		list_for_each(struct producer, producer, &all->buckets[i], node)
			drop_if_unused(all, producer);
	}
	all->sweep_at = 2 * all->count + 32;
}

static bool announce(const struct visit *visit, struct producer *producer, struct cq_record *cq)
{
	uint64_t next = load_relaxed(&cq->new_rings);
	enum guard_result result;

	do {
		producer->record->next = next;
		result = guard_cas64(&visit->guard, &cq->new_rings, &next, producer->offset);
	} while (result == GUARD_MISMATCH);
	return result == GUARD_DONE;
}

static int create(struct producers *all, struct visit *visit, struct peer *peer,
		  struct cq_record *cq, struct producer **result)
{
	uint32_t capacity = load_relaxed(&cq->capacity);
	uint32_t cells =
		cq->cqe_ring
			? MIN_CELLS
			: (uint32_t)min_u64(max_u64(2 * pow2_ceil(capacity), MIN_CELLS), MAX_CELLS);
	uint64_t bytes = align_up(ring_bytes(cells), os_page_size());
	struct producer *producer = calloc(1, sizeof(*producer));

	if (!producer)
		return refuse_memory("a completion ring");
	if ((producer->writes_cqes = cq->cqe_ring)) {
		producer->record = mapping_create_scratch(ring_bytes(cells));
	} else {
		producer->offset =
			ARENA_RINGS + atomic_fetch_add(&peer->arena->header->ring_bytes, bytes);
		producer->record =
			mapping_create_shared(peer->arena->fd, producer->offset, ring_bytes(cells));
	}
	if (!producer->record) {
		free(producer);
		return refuse_memory("a completion ring");
	}
	peer_hold(peer);
	lock_init(&producer->lock);
	producer->peer = peer;
	producer->cell_count = cells;
	/* One that no consumer knows of goes with its last route. */
	producer->record->cell_count = producer->writes_cqes ? 0 : cells;
	producer->cq_serial = cq->serial;
	producer->references = 1;
	producer->record->producer_id = peer->session->id;
	store_relaxed(&producer->record->credit, capacity);
	if (!producer->writes_cqes && !announce(visit, producer, cq)) {
		destroy(producer);
		return -EINTR;
	}
	list_append(bucket_of(all, peer->id, producer->cq_serial), &producer->node);
	all->count++;
	*result = producer;
	return 0;
}

COLD int producer_get(struct producers *all, struct visit *visit, struct peer *peer,
		      struct cq_record *cq, struct producer **result)
{
	uint32_t serial = cq->serial;
	struct producer *found = NULL;
	int ret = 0;

	scoped_mutex(&all->mutex);
	if (all->count >= all->sweep_at)
		sweep_locked(all);
	list_for_each(struct producer, producer, bucket_of(all, peer->id, serial), node)
		if (producer->peer == peer && producer->cq_serial == serial)
			found = producer;
	if (!found)
		ret = create(all, visit, peer, cq, &found);
	if (!ret) {
		found->references++;
		*result = found;
	}
	return ret;
}

void producer_put(struct producers *all, struct producer *producer)
{
	assert(producer->references > 1);
	scoped_mutex(&all->mutex);
	producer->references--;
	drop_if_unused(all, producer);
}

void producers_sweep(struct producers *all)
{
	scoped_mutex(&all->mutex);
	sweep_locked(all);
}

NOINLINE uint64_t producer_wait(struct producer *producer, const struct cq_record *cq,
				bool will_sleep)
{
	uint64_t now_ns = os_now_ns();

	if (!producer->blocked_since_ns)
		producer->blocked_since_ns = now_ns;

	uint64_t waited_ns = now_ns - producer->blocked_since_ns;
	bool asked = load_relaxed(&producer->record->wanted) == producer->sent + 1;

	if (will_sleep)
		doorbell_sleep_on(producer->peer);
	if (will_sleep || (!asked && waited_ns > ASK_FOR_ROOM_AFTER_NS)) {
		store_release(&producer->record->wanted, producer->sent + 1);
		doorbell_ring(producer->peer, DOORBELL_CQ, cq->id);
	}
	return waited_ns;
}

void producer_notify_if_armed(struct producer *producer, const struct cq_record *cq, bool solicited)
{
	atomic_thread_fence(memory_order_seq_cst); /* pairs with cq_rearm() */

	uint32_t arming = load_relaxed(&cq->arming);
	uint32_t least = solicited ? CQ_ARMED_SOLICITED : CQ_ARMED;

	if ((arming & CQ_ARMING_MASK) >= least && arming != producer->arming_rung) {
		producer->arming_rung = arming;
		doorbell_ring_for_event(producer->peer, cq);
	}
}

COLD void producer_abandon(struct producer *producer, uint32_t cells)
{
	struct cell *first = producer_next_cell(producer);

	for (uint32_t i = 1; i < cells; i++)
		store_relaxed(&first[i].stamp, producer->tail + i);
}
