#include "tools/cli/top_rows.h"

#include "tools/cli/inspect.h"

#define for_each_in(item, object, key)                                                 \
	for (size_t item##_at = 0, item##_more = 1; item##_more; item##_more = 0)      \
		for (const json_t *item;                                               \
		     (item = json_array_get(json_object_get(object, key), item##_at)); \
		     item##_at++)

static size_t count_rows(const json_t *status)
{
	size_t count = 0;

	for_each_in(device, status, "devices")
		count += json_array_size(json_object_get(device, "ports"));
	for_each_in(process, status, "processes")
		count += 1 + json_array_size(json_object_get(process, "queue_pairs")) +
			 json_array_size(json_object_get(process, "completion_queues"));
	return count;
}

static struct top_row *add_row(struct top_rows *rows, enum top_kind kind, long long id,
			       const json_t *object)
{
	static const char *const names[TOP_COUNTERS] = { "bytes_out",  "bytes_in", "packets_out",
							 "packets_in", "retries",  "errors" };
	struct top_row *row = &rows->each[rows->count++];

	*row = (struct top_row){ kind, id };
	snprintf(row->state, sizeof(row->state), "%s",
		 kind == TOP_PROCESS ? "" : string_at(object, "state"));
	for (enum top_counter counter = 0; counter < TOP_COUNTERS; counter++)
		row->counts[counter] =
			number_at(json_object_get(object, "counters"), names[counter]);
	return row;
}

static void add_port(struct top_rows *rows, const json_t *device, const json_t *port)
{
	static const char *const errors[] = { "receive_drops",	 "qkey_violations",
					      "pkey_violations", "malformed_packets",
					      "crc_errors",	 "wrong_address_packets",
					      "no_qp_packets",	 "refused_requests",
					      "send_failures" };
	const json_t *counters = json_object_get(port, "counters");
	bool has_node = json_is_string(json_object_get(device, "node"));
	struct top_row *row = add_row(rows, TOP_PORT, (long long)rows->count, port);

	snprintf(row->name, sizeof(row->name), "%s:%lld",
		 string_at(device, has_node ? "node" : "name"), number_at(port, "port"));
	row->counts[TOP_RETRIES] = number_at(counters, "retransmitted_packets");
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		row->counts[TOP_ERRORS] += number_at(counters, errors[i]);
}

static void add_queues(struct top_row *row, const json_t *qp)
{
	static const char *const keys[] = { "send_queue", "receive_queue" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (number_at(json_object_get(qp, keys[i]), "depth"))
			row->queues[i] = queue_text(qp, keys[i]);
}

static void add_process(struct top_rows *rows, const json_t *process, long long place)
{
	long long pid = number_at(process, "pid");
	struct top_row *row = add_row(rows, TOP_PROCESS, pid ? pid : -place, process), *own;

	row->pid = row->id;
	row->counts[TOP_ERRORS] = number_at(process, "errors");
	snprintf(row->name, sizeof(row->name), "%lld %s", pid, string_at(process, "name"));
	for_each_in(qp, process, "queue_pairs") {
		own = add_row(rows, TOP_QP, number_at(qp, "qpn"), qp);
		own->pid = row->pid;
		own->peer = strcmp(string_at(qp, "path"), "shared-memory")
				    ? 0
				    : number_at(qp, "dest_qpn");
		snprintf(own->name, sizeof(own->name), "  QP %#llx %s", own->id,
			 string_at(qp, "type"));
		row->counts[TOP_RETRIES] += own->counts[TOP_RETRIES];
		add_queues(own, qp);
	}
	for_each_in(cq, process, "completion_queues") {
		own = add_row(rows, TOP_CQ, number_at(cq, "cq"), cq);
		own->pid = row->pid;
		snprintf(own->name, sizeof(own->name), "  %s", queue_text_of_cq(cq).text);
	}
}

#define ORDER(first, second) (((first) > (second)) - ((first) < (second)))

static int by_identity(const void *first, const void *second)
{
	const struct top_row *a = first, *b = second;

	return a->kind != b->kind ? ORDER(a->kind, b->kind) : ORDER(a->id, b->id);
}

static struct top_row *find(const struct top_rows *rows, enum top_kind kind, long long id)
{
	return rows->count ? bsearch(&(struct top_row){ kind, id }, rows->each, rows->count,
				     sizeof(*rows->each), by_identity)
			   : NULL;
}

static double change(const struct top_row *row, const struct top_rows *before,
		     enum top_counter counter)
{
	const struct top_row *old = row ? find(before, row->kind, row->id) : NULL;

	return old && row->counts[counter] > old->counts[counter]
		       ? (double)(row->counts[counter] - old->counts[counter])
		       : 0;
}

/* On shared memory, a connection's traffic is counted at the end that asked for it. */
static void find_rates(struct top_rows *rows, const struct top_rows *before, double seconds)
{
	for (struct top_row *row = rows->each; row < rows->each + rows->count; row++) {
		struct top_row *process =
			row->kind == TOP_QP ? find(rows, TOP_PROCESS, row->pid) : NULL;

		for (enum top_counter counter = 0; row->kind != TOP_PROCESS && counter < TOP_TOTALS;
		     counter++) {
			row->rates[counter] =
				(change(row, before, counter) +
				 change(find(rows, TOP_QP, row->peer), before, counter ^ 1)) /
				seconds;
			if (process)
				process->rates[counter] += row->rates[counter];
		}
	}
}

static double rate_of(const struct top_row *row)
{
	return row->rates[TOP_BYTES_OUT] + row->rates[TOP_BYTES_IN];
}

static int by_rate(const void *first, const void *second)
{
	const struct top_row *a = first, *b = second;

	if (a->kind == TOP_PORT || b->kind == TOP_PORT)
		return by_identity(a, b);
	if (a->pid != b->pid)
		return a->owner_rate != b->owner_rate ? ORDER(b->owner_rate, a->owner_rate)
						      : ORDER(a->pid, b->pid);
	return a->kind != b->kind || rate_of(a) == rate_of(b) ? by_identity(a, b)
							      : ORDER(rate_of(b), rate_of(a));
}

struct top_rows top_rows_read(const json_t *status, struct top_rows *before, double seconds)
{
	struct top_rows rows = { calloc(count_rows(status) + 1, sizeof(*rows.each)) };

	if (!rows.each)
		return rows;
	for_each_in(device, status, "devices")
		for_each_in(port, device, "ports")
			add_port(&rows, device, port);
	for_each_in(process, status, "processes")
		add_process(&rows, process, (long long)process_at);
	qsort(rows.each, rows.count, sizeof(*rows.each), by_identity);
	if (before->count)
		qsort(before->each, before->count, sizeof(*rows.each), by_identity);
	find_rates(&rows, before, seconds);
	for (struct top_row *row = rows.each; row < rows.each + rows.count; row++)
		row->owner_rate =
			row->kind == TOP_PORT ? 0 : rate_of(find(&rows, TOP_PROCESS, row->pid));
	qsort(rows.each, rows.count, sizeof(*rows.each), by_rate);
	return rows;
}
