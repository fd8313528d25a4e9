#include "ipc/route_counter.h"

#include "util/lock.h"

/* Returns what this caller has taken on itself to count. */
static uint64_t take_up_to(_Atomic uint64_t *settled, uint64_t count)
{
	uint64_t seen = atomic_load(settled);

	while (seen < count && !atomic_compare_exchange_weak(settled, &seen, count))
		continue;
	return seen < count ? count - seen : 0;
}

/*
 * The sender settles before it changes a trail, so counts that are read first belong to this one.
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

static void settle(struct subnet *subnet, struct route_counter *counter)
{
	settle_way(subnet, &counter->out, &counter->traffic.out_bytes, &counter->settled.out_bytes);
	settle_way(subnet, &counter->back, &counter->traffic.in_bytes, &counter->settled.in_bytes);
}

static void claim_block(struct session *session, struct subnet *subnet)
{
	for (uint32_t block = 0; block < ROUTE_COUNTER_BLOCKS; block++) {
		uint32_t owner = 0;

		if (!atomic_compare_exchange_strong(&subnet->route_counter_owners[block], &owner,
						    session->id))
			continue;
		mark_raise(&subnet->route_counter_block_end, block + 1);
		session->route_counters.unused = subnet_route_counters(subnet, block);
		session->route_counters.unused_end =
			session->route_counters.unused + ROUTE_COUNTERS_IN_BLOCK;
		return;
	}
}

static struct route_counter *create(struct session *session)
{
	scoped_mutex(&session->route_counters.mutex);

	struct route_counter *counter = session->route_counters.first_free;

	if (counter)
		session->route_counters.first_free = counter->next_free;
	else if (session->route_counters.unused == session->route_counters.unused_end)
		claim_block(session, session->subnet);
	if (!counter && session->route_counters.unused != session->route_counters.unused_end)
		counter = session->route_counters.unused++;
	return counter;
}

void route_counter_follow(struct session *session, struct route_counter **counter,
			  const struct trail *out, const struct trail *back)
{
	if (!*counter && !(*counter = create(session)))
		return;
	settle(session->subnet, *counter);
	(*counter)->out = *out;
	(*counter)->back = back ? *back : (struct trail){ 0 };
	atomic_thread_fence(memory_order_release);
}

void route_counter_end(struct session *session, struct route_counter **counter)
{
	if (!*counter)
		return;
	settle(session->subnet, *counter);
	pthread_mutex_lock(&session->route_counters.mutex);
	(*counter)->next_free = session->route_counters.first_free;
	session->route_counters.first_free = *counter;
	pthread_mutex_unlock(&session->route_counters.mutex);
	*counter = NULL;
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
