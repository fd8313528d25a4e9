#include "transport/shm/producer.h"

#include "ipc/doorbell.h"
#include "ipc/session.h"
#include "util/os.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MIN_CELLS 256
#define MAX_CELLS 8192
#define BUCKETS 1024

/* A consumer that polls makes room by itself, sooner than its progress thread could. */
#define ASK_FOR_ROOM_AFTER_NS (200 * NS_PER_US)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct list buckets[BUCKETS]; /* holds a reference to each */
static uint32_t count, sweep_at;

static struct list *bucket_of(uint32_t peer_id, uint32_t cq_serial)
{
	struct list *bucket = &buckets[(peer_id * 31 + cq_serial) % BUCKETS];

	if (!bucket->next)
		list_init(bucket);
	return bucket;
}

/* The consumer does not use the lane, or not any more. */
static void destroy(struct outlet *outlet)
{
	size_t bytes = lane_bytes(outlet->cell_count);

	munmap(outlet->record, bytes);
	os_punch(outlet->peer->arena->fd, outlet->offset, align_up(bytes, os_page_size()));
	peer_put(outlet->peer);
	free(outlet);
}

static void drop_if_unused(struct outlet *outlet)
{
	if (outlet->references > 1 || (peer_is_present(outlet->peer) && outlet->record->cell_count))
		return;
	list_remove(&outlet->node);
	count--;
	destroy(outlet);
}

static void sweep_locked(void)
{
	for (unsigned i = 0; count && i < BUCKETS; i++) {
		if (!buckets[i].next)
			continue;
		list_for_each(struct outlet, outlet, &buckets[i], node)
			drop_if_unused(outlet);
	}
	sweep_at = 2 * count + 32;
}

static bool announce(const struct visit *visit, struct outlet *outlet, struct cq_record *cq)
{
	uint64_t next = load_relaxed(&cq->new_lanes);
	enum guard_result result;

	do {
		outlet->record->next = next;
		result = guard_cas64(&visit->guard, &cq->new_lanes, &next, outlet->offset);
	} while (result == GUARD_MISMATCH);
	return result == GUARD_DONE;
}

static int create(struct visit *visit, struct peer *peer, struct cq_record *cq,
		  struct outlet **result)
{
	uint32_t capacity = load_relaxed(&cq->capacity);
	uint32_t cells = (uint32_t)min_u64(max_u64(2 * pow2_ceil(capacity), MIN_CELLS), MAX_CELLS);
	uint64_t bytes = align_up(lane_bytes(cells), os_page_size());
	struct outlet *outlet = calloc(1, sizeof(*outlet));

	if (!outlet)
		return refuse_memory("a lane");
	outlet->offset = ARENA_LANES + atomic_fetch_add(&peer->arena->header->lane_bytes, bytes);
	outlet->record = os_map_shared(peer->arena->fd, outlet->offset, lane_bytes(cells));
	if (!outlet->record) {
		free(outlet);
		return refuse_memory("a lane");
	}
	peer_hold(peer);
	lock_init(&outlet->lock);
	outlet->peer = peer;
	outlet->cell_count = outlet->record->cell_count = cells;
	outlet->cq_serial = cq->serial;
	outlet->references = 1;
	outlet->record->producer_id = session.id;
	store_relaxed(&outlet->record->credit, capacity);
	if (!announce(visit, outlet, cq)) {
		destroy(outlet);
		return -EINTR;
	}
	list_append(bucket_of(peer->id, outlet->cq_serial), &outlet->node);
	count++;
	*result = outlet;
	return 0;
}

COLD int outlet_get(struct visit *visit, struct peer *peer, struct cq_record *cq,
		    struct outlet **result)
{
	uint32_t serial = cq->serial;
	struct outlet *found = NULL;
	int ret = 0;

	pthread_mutex_lock(&mutex);
	if (count >= sweep_at)
		sweep_locked();
	list_for_each(struct outlet, outlet, bucket_of(peer->id, serial), node)
		if (outlet->peer == peer && outlet->cq_serial == serial)
			found = outlet;
	if (!found)
		ret = create(visit, peer, cq, &found);
	if (!ret) {
		found->references++;
		*result = found;
	}
	pthread_mutex_unlock(&mutex);
	return ret;
}

void outlet_put(struct outlet *outlet)
{
	pthread_mutex_lock(&mutex);
	outlet->references--;
	drop_if_unused(outlet);
	pthread_mutex_unlock(&mutex);
}

void outlet_sweep(void)
{
	pthread_mutex_lock(&mutex);
	sweep_locked();
	pthread_mutex_unlock(&mutex);
}

void outlet_forget(void)
{
	memset(buckets, 0, sizeof(buckets));
	count = sweep_at = 0;
	pthread_mutex_init(&mutex, NULL);
}

NOINLINE uint64_t outlet_wait(struct outlet *outlet, const struct cq_record *cq, bool will_sleep)
{
	uint64_t now_ns = os_now_ns();

	if (!outlet->blocked_since_ns)
		outlet->blocked_since_ns = now_ns;

	uint64_t waited_ns = now_ns - outlet->blocked_since_ns;
	bool asked = load_relaxed(&outlet->record->wanted) == outlet->sent + 1;

	if (will_sleep)
		attention_sleep_on(outlet->peer);
	if (will_sleep || (!asked && waited_ns > ASK_FOR_ROOM_AFTER_NS)) {
		store_release(&outlet->record->wanted, outlet->sent + 1);
		attention_ask(outlet->peer, ATTENTION_CQ, cq->id);
	}
	return waited_ns;
}

void outlet_ring_if_armed(struct outlet *outlet, const struct cq_record *cq, bool solicited)
{
	atomic_thread_fence(memory_order_seq_cst); /* pairs with rearm() in cq.c */

	uint32_t arming = load_relaxed(&cq->arming);
	uint32_t least = solicited ? CQ_ARMED_SOLICITED : CQ_ARMED;

	if ((arming & CQ_ARMING_MASK) >= least && arming != outlet->arming_rung) {
		outlet->arming_rung = arming;
		attention_ask(outlet->peer, ATTENTION_CQ, cq->id);
	}
}

COLD void outlet_abandon(struct outlet *outlet, uint32_t cells)
{
	struct cell *first = outlet_next_cell(outlet);

	for (uint32_t i = 1; i < cells; i++)
		store_relaxed(&first[i].stamp, outlet->tail + i);
}
