#include "network.h"

#include "node.h"
#include "util/os.h"

#include <stdlib.h>

void network_init(struct fake_network *network, uint64_t seed)
{
	*network = (struct fake_network){ .now_ns = NS_PER_S,
					  .random = seed,
					  .delay_ns = 10 * NS_PER_US };
	list_init(&network->parcels);
}

static bool happens(struct fake_network *network, uint32_t percent)
{
	return random_below(&network->random, 100) < percent;
}

void network_send(struct fake_network *network, unsigned to, const void *bytes, size_t length)
{
	for (int copies = 1 + happens(network, network->duplication); copies; copies--) {
		struct parcel *parcel =
			happens(network, network->loss) ? NULL : malloc(sizeof(*parcel) + length);
		struct list *after = &network->parcels;

		if (!parcel)
			continue;
		parcel->due_ns = network->now_ns + network->delay_ns;
		if (happens(network, network->reordering))
			parcel->due_ns += network->delay_ns * random_below(&network->random, 20);
		parcel->to = to;
		parcel->length = length;
		memcpy(parcel->bytes, bytes, length);
		while (after->prev != &network->parcels &&
		       container_of(after->prev, struct parcel, node)->due_ns > parcel->due_ns)
			after = after->prev;
		list_append(after, &parcel->node);
	}
}

struct parcel *network_wait(struct fake_network *network, uint64_t deadline_ns)
{
	struct parcel *parcel = container_of(network->parcels.next, struct parcel, node);

	if (list_empty(&network->parcels) || parcel->due_ns > deadline_ns) {
		network->now_ns = max_u64(network->now_ns, deadline_ns);
		return NULL;
	}
	list_remove(&parcel->node);
	network->now_ns = parcel->due_ns;
	return parcel;
}
