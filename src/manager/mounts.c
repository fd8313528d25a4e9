#include "manager/mounts.h"

#include "ipc/route_counter.h"
#include "util/os.h"

#define PERIOD_NS (250 * NS_PER_MS)

/* It rises with any of the view's counters. */
static uint64_t sum_of_counters(const struct sysfs *sysfs, const struct port_traffic *traffic)
{
	uint64_t sum = 0;

	for (uint32_t device = sysfs->devices.first; device_range_has(sysfs->devices, device);
	     device++) {
		for (uint32_t number = 1; number <= sysfs->fabric->devices[device].port_count;
		     number++) {
			uint16_t id = port_id(device, number);
			const struct port *port = fabric_port(sysfs->fabric, id);

			sum += port->receive_drops + port->changes[CHANGE_STATE];
			if (traffic)
				sum += traffic->of[id].out_packets + traffic->of[id].in_packets;
			for (enum counter counter = 0; counter < COUNTERS; counter++)
				sum += port->counters[counter];
			for (enum port_counter counter = 0; !traffic && counter < PORT_COUNTERS;
			     counter++)
				sum += subnet_port(sysfs->subnet, port->subnet_port)
					       ->counters[counter];
		}
	}
	return sum;
}

static void refresh(struct view *view, const struct port_traffic *traffic)
{
	uint64_t sum = view && view->is_mounted ? sum_of_counters(&view->sysfs, traffic) : 0;

	if (!sum || sum == view->shown_sum)
		return;
	view->shown_sum = sum;
	sysfs_update_counters(&view->sysfs, traffic);
}

static bool has_members(const struct fabric *fabric)
{
	for (uint32_t slot = 0; slot < fabric->member_end && slot < MAX_MEMBERS; slot++)
		if (fabric->members[slot].presence)
			return true;
	return false;
}

uint64_t mounts_advance(struct service *service, uint64_t now_ns)
{
	static struct port_traffic sum;
	const struct port_traffic *traffic = service->subnet ? NULL : &sum;

	if (!service->mount_count)
		return NEVER;
	if (now_ns >= service->mounts_due_ns) {
		if (service->subnet)
			route_counters_settle(service->subnet, 0);
		else
			members_sum_traffic(&service->members, &sum);
		refresh(&service->views.whole, traffic);
		for (uint32_t device = 0; device < service->fabric->device_end; device++)
			refresh(service->views.of_device[device], traffic);
		service->mounts_due_ns = now_ns + PERIOD_NS;
	}
	return has_members(service->fabric) ? service->mounts_due_ns : NEVER;
}
