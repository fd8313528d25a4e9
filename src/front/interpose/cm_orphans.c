#include "front/interpose/cm_orphans.h"

#include "front/process.h"
#include "util/descriptors.h"

struct orphan {
	uint64_t channel, uid;
	uint32_t events;
	bool is_told;
};

/* By ID, as those are small numbers too. Under the adapter lock. */
static struct descriptors orphans;
static uint32_t id_end;

static struct orphan *look_up(uint32_t id)
{
	return to_pointer(descriptors_get(&orphans, (int)id));
}

/* One that finds no room only misses its event. */
void cm_orphans_add(uint64_t channel, uint32_t id, uint64_t uid)
{
	scoped_hca_lock(&process_hca);

	struct orphan *orphan = look_up(id) ? look_up(id) : malloc(sizeof(*orphan));

	if (orphan && !descriptors_set(&orphans, (int)id, (uintptr_t)orphan)) {
		*orphan = (struct orphan){ channel, uid };
		id_end = (uint32_t)max_u64(id_end, id + 1);
	} else {
		free(orphan);
	}
}

void cm_orphans_follow_event(uint64_t channel, const struct rdma_ucm_event_resp *event)
{
	if (event->event == CM_EVENT_ADDR_RESOLVED)
		cm_orphans_add(channel, event->id, event->uid);
	scoped_hca_lock(&process_hca);

	struct orphan *orphan = look_up(event->id);

	if (orphan && orphan->channel == channel && event->event != CM_EVENT_CONNECT_REQUEST) {
		orphan->events++;
		orphan->is_told |= event->event == CM_EVENT_DEVICE_REMOVAL;
	}
}

void cm_orphans_move(uint64_t channel, uint32_t id)
{
	scoped_hca_lock(&process_hca);
	if (look_up(id))
		look_up(id)->channel = channel;
}

uint32_t cm_orphans_remove(uint64_t channel, uint32_t id)
{
	hca_lock(&process_hca);

	struct orphan *orphan = look_up(id);
	uint32_t events = orphan && orphan->channel == channel ? orphan->events : 0;

	if (orphan)
		descriptors_set(&orphans, (int)id, 0);
	hca_unlock(&process_hca);
	free(orphan);
	return events;
}

/* NO-REASON: Linux gives status 0, which rdma_connect() without a channel takes for success. */
bool cm_orphans_take_event(uint64_t channel, struct rdma_ucm_event_resp *event)
{
	static uint32_t id;
	bool is_found = false;

	scoped_hca_lock(&process_hca);
	for (uint32_t tries = 0; tries < id_end && !is_found; tries++) {
		struct orphan *orphan = look_up(id = (id + 1) % id_end);

		if (!orphan || orphan->channel != channel || orphan->is_told)
			continue;
		is_found = orphan->is_told = true;
		orphan->events++;
		*event = (struct rdma_ucm_event_resp){ orphan->uid, id, CM_EVENT_DEVICE_REMOVAL,
						       (uint32_t)-ENODEV };
	}
	return is_found;
}
