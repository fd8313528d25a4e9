#include "ipc/traffic.h"

static void add(struct traffic *to, const struct traffic *from, bool reversed)
{
	to->out_bytes += reversed ? from->in_bytes : from->out_bytes;
	to->out_packets += reversed ? from->in_packets : from->out_packets;
	to->in_bytes += reversed ? from->out_bytes : from->in_bytes;
	to->in_packets += reversed ? from->out_packets : from->in_packets;
}

static struct qp_record *next_record(struct arena *arena, uint32_t *index)
{
	while (*index < min_u64(load_acquire(&arena->header->qp_end), ARENA_MAX_QPS)) {
		struct qp_record *record = arena_qp(arena, (*index)++);

		if (record && load_acquire(&record->qpn) && record->port)
			return record;
	}
	return NULL;
}

void traffic_retire(struct fabric *fabric, struct qp_record *record)
{
	uint16_t remote = record->remote_port;

	fabric->retirements++;
	if (record->port)
		add(&fabric_port(fabric, record->port)->retired, &record->traffic, false);
	if (remote)
		add(&fabric_port(fabric, remote)->retired, &record->traffic, true);
	memset(&record->traffic, 0, sizeof(record->traffic));
	fabric->retirements++;
}

void traffic_retire_all(struct fabric *fabric, struct arena *arena)
{
	uint32_t index = 0;

	for (struct qp_record *record; (record = next_record(arena, &index));)
		traffic_retire(fabric, record);
}

void traffic_sum_start(struct port_traffic *sum, struct fabric *fabric)
{
	memset(sum, 0, sizeof(*sum));
	for (uint32_t device = 0; device < fabric->device_end; device++)
		for (uint32_t number = 1; number <= fabric->devices[device].port_count; number++)
			add(&sum->of[port_id(device, number)],
			    &fabric_port(fabric, port_id(device, number))->retired, false);
}

void traffic_sum_add(struct port_traffic *sum, struct arena *arena)
{
	uint32_t index = 0;

	for (struct qp_record *record; (record = next_record(arena, &index));) {
		add(&sum->of[record->port % ARRAY_SIZE(sum->of)], &record->traffic, false);
		add(&sum->of[record->remote_port % ARRAY_SIZE(sum->of)], &record->traffic, true);
	}
}
