#include "tools/cli/inspect_process.h"

#include "ipc/inquiry.h"
#include "util/printable.h"

json_t *inspect_text(const char *from, size_t length)
{
	char safe[4 * HANG_BYTES + 1];

	printable(safe, sizeof(safe), from, length);
	return json_string(safe);
}

json_t *inspect_traffic(const struct traffic *traffic)
{
	return json_pack("{sI sI sI sI}", "bytes_out", (json_int_t)traffic->out_bytes,
			 "packets_out", (json_int_t)traffic->out_packets, "bytes_in",
			 (json_int_t)traffic->in_bytes, "packets_in",
			 (json_int_t)traffic->in_packets);
}

json_t *inspect_device_name(const struct fabric *fabric, uint16_t index)
{
	const struct device *device = &fabric->devices[index % MAX_ADAPTERS];

	return inspect_text(device->name, sizeof(device->name));
}

static const char *const verdict_reasons[PAGE_VERDICTS] = {
	[PAGES_MOVED] = "its whole pages were moved to shared memory",
	[PAGES_SHARED_FILE] = "its pages are in a shared memory file already",
	[PAGES_COPY_MODE] = "the fabric runs with --memory copy",
	[PAGES_LOCAL_ONLY] = "its access flags give peers no use for it",
	[PAGES_EMPTY] = "it is empty",
	[PAGES_STACK] = "it is on a thread's stack",
	[PAGES_FILE] = "it maps a file that can be cut short, or a private copy of one",
	[PAGES_NO_DESCRIPTOR] = "it is shared memory that peers cannot map as one sealed memfd",
	[PAGES_PROTECTION] = "its pages are not plain read-write",
	[PAGES_NO_STOP] =
		("the program's threads cannot be stopped for a move, as under a debugger or "
		 "seccomp, so each operation on it is a system call"),
	[PAGES_KERNEL_USE] =
		("the program pins memory, or has an I/O ring, a userfaultfd or a device "
		 "open, so each operation on it is a system call"),
	[PAGES_ADVISED] = "its mapping has a property that a move would lose",
	[PAGES_LIMIT] = "the process has as many mapped regions as it can",
	[PAGES_UNKNOWN] = "/proc does not show its mapping",
	[PAGES_WITHDRAWN] = "the program has remapped, advised or unmapped a part of it",
	[PAGES_ON_DEMAND] = "it is paged on demand",
	[PAGES_LATER] = "its pages move once it has lasted a moment, as recent moves did not pay",
	[PAGES_NO_HOOKS] =
		("the host does not let softhca follow libc's own calls, so each operation "
		 "on it is a system call"),
	[PAGES_VALGRIND] = "a move would make valgrind forget what it knows of the pages",
};

static const char *copy_way_name(enum copy_way way)
{
	return way == COPY_PROCESS_VM ? "process_vm" : way == COPY_PROC_MEM ? "proc_mem" : "owner";
}

static const char *const path_reasons[QP_PATHS] = {
	[QP_PATH_SHARED] = "it reaches only this host",
	[QP_PATH_REMOTE] = "it reaches another host",
	[QP_PATH_ASKED] = "the fabric runs with --path wire",
	[QP_PATH_LAST_WAY] = "the host lets one of the two processes copy to the other in no way",
};

static json_t *describe_qp(const struct fabric *fabric, const struct qp_record *record)
{
	uint64_t state_word = record->state_word;
	enum qp_path path = record->path % QP_PATHS;
	bool has_peer = record->dest_qpn && record->type != IBV_QPT_UD;
	json_t *counters = inspect_traffic(&record->traffic);

	json_object_update_new(counters,
			       json_pack("{sI sI}", "retries", (json_int_t)record->retries,
					 "errors", (json_int_t)record->errors));

	return json_pack(
		"{si ss ss so so so ss ss so si si so}", "qpn", (int)record->qpn, "type",
		record->traits & QP_IS_WQ    ? "WQ"
		: record->traits & QP_IS_RSS ? "RSS"
					     : qp_type_name(record->type),
		"state",
		qp_state_name(word_error(state_word) ? IBV_QPS_ERR : word_state(state_word)),
		"device", inspect_device_name(fabric, record->device), "port",
		record->port ? json_integer(port_id_number(record->port)) : json_null(), "dest_qpn",
		has_peer ? json_integer(record->dest_qpn) : json_null(), "path",
		path == QP_PATH_SHARED ? "shared-memory" : fabric_link(fabric)->packet_path, "why",
		path_reasons[path], "copy_way",
		record->peer_id ? json_string(copy_way_name(record->copy_way)) : json_null(),
		"max_send_wr", (int)record->max_send_wr, "max_recv_wr", (int)record->max_recv_wr,
		"counters", counters);
}

static json_t *describe_request(const struct qp_figures *figures, const char *opcode,
				uint64_t wr_id)
{
	json_t *request =
		json_pack("{so}", "opcode", inspect_text(opcode, sizeof(figures->oldest_opcode)));

	if (figures->is_ring)
		json_object_set_new(request, "wqe", json_integer((uint16_t)wr_id));
	else
		json_object_set_new(request, "wr_id", json_sprintf("%" PRIu64, wr_id));
	return request;
}

static json_t *cq_or_null(uint32_t number)
{
	return number == NO_CQ ? json_null() : json_integer(number);
}

/* `arena` is NULL if the process has not answered. */
static json_t *with_queues(json_t *qp, const struct arena *arena, uint32_t index)
{
	struct qp_figures figures = { 0 };
	json_t *sends = json_null(), *receives = json_null();

	if (arena)
		inquiry_read(arena, INQUIRY_QPS, index, &figures, sizeof(figures));
	if (figures.qpn == json_integer_value(json_object_get(qp, "qpn"))) {
		sends = json_pack("{sI sI so so}", "depth",
				  (json_int_t)(figures.posted - figures.retired), "waiting",
				  (json_int_t)(figures.posted - figures.executed), "oldest",
				  figures.posted == figures.executed
					  ? json_null()
					  : describe_request(&figures, figures.oldest_opcode,
							     figures.oldest_send),
				  "cq", cq_or_null(figures.send_cq));
		receives = json_pack("{sI so so}", "depth", (json_int_t)figures.receives, "oldest",
				     figures.receives ? describe_request(&figures, "receive",
									 figures.oldest_receive)
						      : json_null(),
				     "cq", cq_or_null(figures.recv_cq));
	}
	json_object_set_new(qp, "send_queue", sends);
	json_object_set_new(qp, "receive_queue", receives);
	return qp;
}

static json_t *describe_cqs(const struct arena *arena)
{
	static const char *const armings[CQ_ARMING_MASK + 1] = { "no", "solicited", "yes", "yes" };
	json_t *cqs = json_array();
	struct cq_figures figures;

	for (uint32_t i = 0; i < min_u64(arena->header->inquiry.cq_end, ARENA_MAX_QPS); i++) {
		inquiry_read(arena, INQUIRY_CQS, i, &figures, sizeof(figures));
		if (figures.serial)
			json_array_append_new(
				cqs, json_pack("{sI sI sI sb ss}", "cq", (json_int_t)i, "depth",
					       (json_int_t)figures.completions, "cqe",
					       (json_int_t)figures.capacity, "has_channel",
					       (int)figures.has_channel, "armed",
					       armings[figures.arming & CQ_ARMING_MASK]));
	}
	return cqs;
}

/* The worst way that any peer has had to settle for. */
static enum copy_way worst_copy_way(const struct arena_header *header)
{
	if (header->copy_ways & 1U << COPY_BY_OWNER)
		return COPY_BY_OWNER;
	return header->copy_ways & 1U << COPY_PROC_MEM ? COPY_PROC_MEM : COPY_PROCESS_VM;
}

static json_t *describe_region(const struct fabric *fabric, const struct arena_header *header,
			       const struct key_record *record, uint32_t key)
{
	bool is_lost = record->marks & KEY_IS_LOST;
	uint64_t mapped =
		record->extent > EXTENT_UNPINNED && record->extent < EXTENT_ID_END && !is_lost
			? record->length
			: 0;

	return json_pack("{sI so so sI ss sI ss}", "key", (json_int_t)key, "device",
			 inspect_device_name(fabric, record->device), "address",
			 json_sprintf("0x%" PRIx64, record->address), "length",
			 (json_int_t)record->length, "way",
			 mapped	   ? "map"
			 : is_lost ? "none"
				   : copy_way_name(worst_copy_way(header)),
			 "mapped_bytes", (json_int_t)mapped, "why",
			 is_lost ? "the program has unmapped its memory"
				 : verdict_reasons[record->verdict % PAGE_VERDICTS]);
}

json_t *inspect_process(const struct fabric *fabric, const struct process *process,
			struct arena *arena, struct detail detail)
{
	const struct arena_header *header = arena->header;
	json_t *qps = json_array(), *regions = json_array(), *reasons = json_array();
	uint32_t reason_count = header->error_count;

	for (uint32_t i = 0; i < header->qp_end && i < ARENA_MAX_QPS; i++) {
		const struct qp_record *record = arena_qp(arena, i);

		if (record && record->qpn && record->type != QPT_XRC_SRQ)
			json_array_append_new(qps,
					      with_queues(describe_qp(fabric, record),
							  detail.has_figures ? arena : NULL, i));
	}
	for (uint32_t i = 0; detail.has_regions && i < header->key_end && i < ARENA_MAX_KEYS; i++) {
		const struct key_record *record = arena_key(arena, i);
		uint64_t state = record ? record->state : 0;

		/* One of no PD is the adapter's own, for a ring. */
		if (key_is_open(state) && record->kind == KEY_REGION && record->pd)
			json_array_append_new(
				regions, describe_region(fabric, header, record, (uint32_t)state));
	}
	for (uint32_t i = reason_count - (uint32_t)min_u64(reason_count, RECENT_ERRORS);
	     i != reason_count; i++)
		json_array_append_new(reasons,
				      inspect_text(header->errors[i % RECENT_ERRORS], LINE_BYTES));
	return json_pack("{si sI so so so so so}", "pid", (int)process->pid, "errors",
			 (json_int_t)reason_count, "name",
			 inspect_text(process->name, sizeof(process->name)), "queue_pairs", qps,
			 "completion_queues",
			 detail.has_figures ? describe_cqs(arena) : json_null(), "regions", regions,
			 "recent_errors", reasons);
}
