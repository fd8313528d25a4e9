#include "ipc/route_counter.h"

#include "ipc/session.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct route_counter *first_free, *unused, *unused_end;

/* Returns what this caller has taken on itself to count. */
static uint64_t take_up_to(_Atomic uint64_t *settled, uint64_t count)
{
	uint64_t seen = atomic_load(settled);

	while (seen < count && !atomic_compare_exchange_weak(settled, &seen, count))
		continue;
	return seen < count ? count - seen : 0;
}

/* The sender settles before it changes a trail, so counts that are read first belong to this one.
 */
static void settle_way(struct subnet *subnet, const struct trail *trail,
		       const _Atomic uint64_t *now, _Atomic uint64_t *settled)
{
	uint64_t bytes = now[0], packets = now[1];

	if (bytes == settled[0] && packets == settled[1])
		return;

	struct trail copy = *trail;

	trail_count(subnet, &copy, take_up_to(&settled[0], bytes),
		    take_up_to(&settled[1], packets));
}

static void settle(struct subnet *subnet, struct route_counter *route_counter)
{
	settle_way(subnet, &route_counter->out, &route_counter->traffic.out_bytes,
		   &route_counter->settled.out_bytes);
	settle_way(subnet, &route_counter->back, &route_counter->traffic.in_bytes,
		   &route_counter->settled.in_bytes);
}

static void claim_block(struct subnet *subnet)
{
	for (uint32_t block = 0; block < ROUTE_COUNTER_BLOCKS; block++) {
		uint32_t owner = 0;

		if (!atomic_compare_exchange_strong(&subnet->route_counter_owners[block], &owner,
						    session.id))
			continue;
		mark_raise(&subnet->route_counter_block_end, block + 1);
		unused = subnet_route_counters(subnet, block);
		unused_end = unused + ROUTE_COUNTERS_IN_BLOCK;
		return;
	}
}

static struct route_counter *create(void)
{
	pthread_mutex_lock(&mutex);

	struct route_counter *route_counter = first_free;

	if (route_counter)
		first_free = route_counter->next_free;
	else if (unused == unused_end)
		claim_block(session.subnet);
	if (!route_counter && unused != unused_end)
		route_counter = unused++;
	pthread_mutex_unlock(&mutex);
	return route_counter;
}

void route_counter_follow(struct route_counter **route_counter, const struct trail *out,
			  const struct trail *back)
{
	if (!*route_counter && !(*route_counter = create()))
		return;
	settle(session.subnet, *route_counter);
	(*route_counter)->out = *out;
	(*route_counter)->back = back ? *back : (struct trail){ 0 };
	atomic_thread_fence(memory_order_release);
}

void route_counter_end(struct route_counter **route_counter)
{
	if (!*route_counter)
		return;
	settle(session.subnet, *route_counter);
	pthread_mutex_lock(&mutex);
	(*route_counter)->next_free = first_free;
	first_free = *route_counter;
	pthread_mutex_unlock(&mutex);
	*route_counter = NULL;
}

void route_counters_settle(struct subnet *subnet, uint32_t departed_id)
{
	for (uint32_t block = 0;
	     block < subnet->route_counter_block_end && block < ROUTE_COUNTER_BLOCKS; block++) {
		struct route_counter *route_counters = subnet_route_counters(subnet, block);
		uint32_t owner = subnet->route_counter_owners[block];

		if (!owner || (departed_id && owner != departed_id))
			continue;
		/* A block is used from its start. Counts never start again, whoever has it. */
		for (uint32_t i = 0; i < ROUTE_COUNTERS_IN_BLOCK && route_counters[i].out.from; i++)
			settle(subnet, &route_counters[i]);
		if (departed_id)
			subnet->route_counter_owners[block] = 0;
	}
}

void route_counter_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
	first_free = unused = unused_end = NULL;
}
