#include "transport/roce/udp_windows.h"

struct destination {
	struct window window;
	struct list node;
	union ibv_gid dgid;
	uint32_t member_id, mtu, users;
};

void udp_windows_init(struct udp_windows *windows)
{
	pthread_mutex_init(&windows->mutex, NULL);
	list_init(&windows->destinations);
}

static struct destination *find_or_add(struct udp_windows *windows, const union ibv_gid *dgid,
				       uint32_t member_id, uint32_t mtu)
{
	list_for_each(struct destination, known, &windows->destinations, node)
		if (known->member_id == member_id && known->mtu == mtu &&
		    (member_id || gid_equal(&known->dgid, dgid)))
			return known;

	struct destination *added = malloc(sizeof(*added));

	if (!added)
		return NULL;
	*added = (struct destination){ .dgid = *dgid, .member_id = member_id, .mtu = mtu };
	window_init(&added->window, mtu);
	list_append(&windows->destinations, &added->node);
	return added;
}

struct window *udp_windows_get(struct udp_windows *windows, const union ibv_gid *dgid,
			       uint32_t member_id, uint32_t mtu)
{
	scoped_mutex(&windows->mutex);

	struct destination *destination = find_or_add(windows, dgid, member_id, mtu);

	if (destination)
		destination->users++;
	return destination ? &destination->window : NULL;
}

void udp_windows_put(struct udp_windows *windows, struct window *window)
{
	struct destination *destination = container_of(window, struct destination, window);

	scoped_mutex(&windows->mutex);
	if (!--destination->users) {
		list_remove(&destination->node);
		free(destination);
	}
}
