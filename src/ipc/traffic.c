#include "ipc/traffic.h"

#include "abi/hosts.h"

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

static void add_totals(struct totals *to, const struct totals *from)
{
	to->bytes_out += from->bytes_out;
	to->bytes_in += from->bytes_in;
	to->operations += from->operations;
	to->errors += from->errors;
}

/* What one end of a queue pair's traffic adds to the totals of its run and its host. */
struct share {
	uint32_t run;
	uint16_t port;
	struct totals totals;
};

static struct share share_of(const struct qp_record *record, bool is_remote)
{
	const struct traffic *traffic = &record->traffic;

	if (is_remote)
		return (struct share){ record->remote_port ? record->remote_run : 0,
				       record->remote_port,
				       { traffic->in_bytes, traffic->out_bytes } };
	return (struct share){ record->run,
			       record->port,
			       { traffic->out_bytes, traffic->in_bytes, record->requests } };
}

/* IPoIB's processes are of no run, so IP traffic counts nowhere. */
static void credit(struct fabric *fabric, struct share share)
{
	struct run *run = &fabric->runs[share.run % MAX_RUNS];

	if (!share.run)
		return;
	if (run->id == share.run)
		add_totals(&run->totals, &share.totals);
	add_totals(&fabric->hosts[host_of_port(fabric, share.port)].totals, &share.totals);
}

void traffic_count_error(struct fabric *fabric, struct qp_record *record)
{
	record->errors++;
	credit(fabric, (struct share){ record->run, port_id(record->device, 1), { .errors = 1 } });
}

void traffic_add_totals(struct totals *sum, const struct fabric *fabric, struct arena *arena,
			struct totals_scope scope)
{
	uint32_t index = 0;

	for (struct qp_record *record; (record = next_record(arena, &index));)
		for (int is_remote = 0; is_remote < 2; is_remote++) {
			struct share share = share_of(record, is_remote);

			if (scope.run ? share.run == scope.run
				      : share.run && host_of_port(fabric, share.port) == scope.host)
				add_totals(sum, &share.totals);
		}
}

void traffic_retire(struct fabric *fabric, struct qp_record *record)
{
	uint16_t remote = record->remote_port;

	fabric->retirements++;
	credit(fabric, share_of(record, false));
	credit(fabric, share_of(record, true));
	record->requests = 0;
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
