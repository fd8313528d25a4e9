#include "ipc/route_counter.h"

#include "ipc/session.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct flow *first_free, *unused, *unused_end;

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

static void settle(struct subnet *subnet, struct flow *flow)
{
	settle_way(subnet, &flow->out, &flow->traffic.out_bytes, &flow->settled.out_bytes);
	settle_way(subnet, &flow->back, &flow->traffic.in_bytes, &flow->settled.in_bytes);
}

static void claim_block(struct subnet *subnet)
{
	for (uint32_t block = 0; block < FLOW_BLOCKS; block++) {
		uint32_t owner = 0;

		if (!atomic_compare_exchange_strong(&subnet->flow_owners[block], &owner,
						    session.id))
			continue;
		mark_raise(&subnet->flow_block_end, block + 1);
		unused = subnet_flows(subnet, block);
		unused_end = unused + FLOWS_IN_BLOCK;
		return;
	}
}

static struct flow *create(void)
{
	pthread_mutex_lock(&mutex);

	struct flow *flow = first_free;

	if (flow)
		first_free = flow->next_free;
	else if (unused == unused_end)
		claim_block(session.subnet);
	if (!flow && unused != unused_end)
		flow = unused++;
	pthread_mutex_unlock(&mutex);
	return flow;
}

void flow_follow(struct flow **flow, const struct trail *out, const struct trail *back)
{
	if (!*flow && !(*flow = create()))
		return;
	settle(session.subnet, *flow);
	(*flow)->out = *out;
	(*flow)->back = back ? *back : (struct trail){ 0 };
	atomic_thread_fence(memory_order_release);
}

void flow_end(struct flow **flow)
{
	if (!*flow)
		return;
	settle(session.subnet, *flow);
	pthread_mutex_lock(&mutex);
	(*flow)->next_free = first_free;
	first_free = *flow;
	pthread_mutex_unlock(&mutex);
	*flow = NULL;
}

void flows_settle(struct subnet *subnet, uint32_t departed_id)
{
	for (uint32_t block = 0; block < subnet->flow_block_end && block < FLOW_BLOCKS; block++) {
		struct flow *flows = subnet_flows(subnet, block);
		uint32_t owner = subnet->flow_owners[block];

		if (!owner || (departed_id && owner != departed_id))
			continue;
		/* A block is used from its start. Counts never start again, whoever has it. */
		for (uint32_t i = 0; i < FLOWS_IN_BLOCK && flows[i].out.from; i++)
			settle(subnet, &flows[i]);
		if (departed_id)
			subnet->flow_owners[block] = 0;
	}
}

void flow_forget(void)
{
	pthread_mutex_init(&mutex, NULL);
	first_free = unused = unused_end = NULL;
}
