#include "cli/inspect.h"

#include "cli/report.h"
#include "fabric/limits.h"
#include "shm/traffic.h"
#include "wire/ipoib.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define TRIES 4

static const char *const verdict_reasons[PAGE_VERDICTS] = {
	[PAGES_MOVED] = "its whole pages were moved to shared memory",
	[PAGES_SHARED_FILE] = "its pages are in a shared memory file already",
	[PAGES_COPY_MODE] = "the fabric runs with --memory copy",
	[PAGES_LOCAL_ONLY] = "its access flags give peers no use for it",
	[PAGES_PARTIAL] = "it holds no whole page",
	[PAGES_STACK] = "it is on a thread's stack",
	[PAGES_FILE] = "it maps a file that peers cannot safely map",
	[PAGES_NO_DESCRIPTOR] = "it is shared memory that has no descriptor",
	[PAGES_PROTECTION] = "its pages are not plain read-write",
	[PAGES_THREADS] = "the program had other threads when it registered",
	[PAGES_KERNEL_USE] = "the program locks or pins memory, or has asynchronous I/O",
	[PAGES_ADVISED] = "the program gave madvise advice that a move would lose",
	[PAGES_LIMIT] = "the process has as many mapped regions as it can",
	[PAGES_UNKNOWN] = "/proc does not show its mapping",
	[PAGES_WITHDRAWN] = "madvise, mremap or ftruncate took its pages back",
	[PAGES_ON_DEMAND] = "it is paged on demand",
	[PAGES_FLEETING] =
		"it was registered only briefly a moment ago, and moving it again would cost more",
};

static json_t *text(const char *from, size_t length)
{
	char safe[4 * LINE_BYTES + 1];

	printable(safe, sizeof(safe), from, length);
	return json_string(safe);
}

static json_t *hex_groups(const void *value, size_t length, size_t group)
{
	const uint8_t *bytes = value;
	char buffer[64];
	int used = 0;

	for (size_t i = 0; i < length; i++)
		used += snprintf(buffer + used, sizeof(buffer) - (size_t)used, "%s%02x",
				 i && i % group == 0 ? ":" : "", bytes[i]);
	return json_string(buffer);
}

static json_t *describe_traffic(const struct traffic *traffic)
{
	return json_pack("{sI sI sI sI}", "bytes_out", (json_int_t)traffic->out_bytes,
			 "packets_out", (json_int_t)traffic->out_packets, "bytes_in",
			 (json_int_t)traffic->in_bytes, "packets_in",
			 (json_int_t)traffic->in_packets);
}

static json_t *describe_port(const struct port *port, uint32_t number,
			     const struct traffic *traffic)
{
	json_t *gids = json_array(), *counters = describe_traffic(traffic);

	for (int i = 0; i < GID_TABLE_SIZE; i++) {
		char address[INET6_ADDRSTRLEN];

		if (!gid_is_empty(&port->gids[i].gid) &&
		    inet_ntop(AF_INET6, port->gids[i].gid.raw, address, sizeof(address)))
			json_array_append_new(gids,
					      json_pack("{si ss}", "index", i, "gid", address));
	}
	json_object_set_new(counters, "receive_drops",
			    json_integer((json_int_t)port->receive_drops));
	json_object_set_new(counters, "qkey_violations",
			    json_integer((json_int_t)port->qkey_violations));
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		json_object_set_new(counters, counter_name(counter),
				    json_integer((json_int_t)port->counters[counter]));
	return json_pack("{si ss si so so so so}", "port", (int)number, "state",
			 port_state_name(port->state), "mtu", 1 << mtu_shift(port->mtu), "netdev",
			 text(port->netdev, sizeof(port->netdev)), "mac",
			 hex_groups(port->mac, sizeof(port->mac), 1), "gids", gids, "counters",
			 counters);
}

static json_t *node_name(const struct attachment *attachment, uint32_t device)
{
	uint32_t port = fabric_subnet_port(attachment->fabric, port_id(device, 1));

	return attachment->subnet ? text(subnet_node_of(attachment->subnet, port)->name,
					 NODE_DESCRIPTION_BYTES)
				  : json_null();
}

static json_t *with_lids(json_t *description, const struct attachment *attachment, uint32_t port)
{
	const struct subnet *subnet = attachment->subnet;

	if (!subnet)
		return description;

	struct in_addr address = { htobe32(subnet_address(attachment->fabric, subnet, port)) };

	json_object_update_new(description,
			       json_pack("{si si si ss}", "lid",
					 (int)subnet_get(subnet, port, PORT_LID), "lmc",
					 (int)subnet_get(subnet, port, PORT_LMC), "sm_lid",
					 (int)subnet_get(subnet, port, PORT_SM_LID), "address",
					 inet_ntoa(address)));
	return description;
}

static json_t *describe_device(const struct attachment *attachment, uint32_t index,
			       const struct port_traffic *sum)
{
	struct fabric *fabric = attachment->fabric;
	const struct device *device = &fabric->devices[index];
	json_t *ports = json_array(), *resources = json_object();

	for (uint32_t number = 1; number <= device->port_count; number++)
		json_array_append_new(ports,
				      with_lids(describe_port(&device->ports[number - 1], number,
							      &sum->of[port_id(index, number)]),
						attachment, device->ports[number - 1].subnet_port));
	for (enum resource kind = 0; kind < RESOURCE_KINDS; kind++)
		json_object_set_new(
			resources, resource_name(kind),
			json_pack("{sI sI}", "used", (json_int_t)fabric_usage(fabric, index, kind),
				  "limit", (json_int_t)fabric->settings.limits.objects[kind]));
	return json_pack("{so sb so so so so}", "name", text(device->name, sizeof(device->name)),
			 "removed", (int)device->is_removed, "node", node_name(attachment, index),
			 "guid", hex_groups(&device->guid, sizeof(device->guid), 2), "resources",
			 resources, "ports", ports);
}

static const char *copy_way_name(enum copy_way way)
{
	return way == COPY_PROCESS_VM ? "process_vm" : way == COPY_PROC_MEM ? "proc_mem" : "none";
}

static json_t *device_name(const struct fabric *fabric, uint16_t index)
{
	const struct device *device = &fabric->devices[index % MAX_ADAPTERS];

	return text(device->name, sizeof(device->name));
}

static const char *const path_reasons[QP_PATHS] = {
	[QP_PATH_SHARED] = "it reaches only this host",
	[QP_PATH_REMOTE] = "it reaches another host",
	[QP_PATH_ASKED] = "the fabric runs with --path wire",
	[QP_PATH_LAST_WAY] = "the host lets one of the two processes copy to the other in no way",
};

static json_t *describe_qp(const struct fabric *fabric, const struct qp_record *record)
{
	uint64_t gate = record->gate;
	enum qp_path path = record->path % QP_PATHS;
	bool has_peer = record->dest_qpn && record->type != IBV_QPT_UD;
	json_t *counters = describe_traffic(&record->traffic);

	json_object_update_new(counters,
			       json_pack("{sI sI}", "retries", (json_int_t)record->retries,
					 "errors", (json_int_t)record->errors));

	return json_pack(
		"{si ss ss so so so ss ss so si si so}", "qpn", (int)record->qpn, "type",
		record->traits & QP_IS_WQ    ? "WQ"
		: record->traits & QP_IS_RSS ? "RSS"
					     : qp_type_name(record->type),
		"state", qp_state_name(gate_fault(gate) ? IBV_QPS_ERR : gate_state(gate)), "device",
		device_name(fabric, record->device), "port",
		record->port ? json_integer(port_id_number(record->port)) : json_null(), "dest_qpn",
		has_peer ? json_integer(record->dest_qpn) : json_null(), "path",
		path == QP_PATH_SHARED	  ? "shared-memory"
		: fabric_is_iwarp(fabric) ? "iwarp"
					  : "roce",
		"why", path_reasons[path], "copy_way",
		record->peer_id ? json_string(copy_way_name(record->copy_way)) : json_null(),
		"max_send_wr", (int)record->max_send_wr, "max_recv_wr", (int)record->max_recv_wr,
		"counters", counters);
}

static uint64_t mapped_bytes(const struct arena_header *header, const struct key_record *record)
{
	const struct extent_record *extent = &header->extents[record->extent % MAX_EXTENTS];
	uint64_t start = max_u64(extent->start, record->address);
	uint64_t end = min_u64(extent->end, record->address + record->length);

	return record->extent && extent->id == record->extent && start < end ? end - start : 0;
}

/* The worst way that any peer has had to settle for. */
static enum copy_way worst_copy_way(const struct arena_header *header)
{
	if (header->copy_ways & 1U << COPY_NONE)
		return COPY_NONE;
	return header->copy_ways & 1U << COPY_PROC_MEM ? COPY_PROC_MEM : COPY_PROCESS_VM;
}

static json_t *describe_region(const struct fabric *fabric, const struct arena_header *header,
			       const struct key_record *record, uint32_t key)
{
	uint64_t mapped = mapped_bytes(header, record);
	unsigned verdict =
		record->extent > EXTENT_UNPINNED && !mapped ? PAGES_WITHDRAWN : record->verdict;

	return json_pack("{sI so so sI ss sI ss}", "key", (json_int_t)key, "device",
			 device_name(fabric, record->device), "address",
			 json_sprintf("0x%" PRIx64, record->address), "length",
			 (json_int_t)record->length, "way",
			 mapped ? "map" : copy_way_name(worst_copy_way(header)), "mapped_bytes",
			 (json_int_t)mapped, "why", verdict_reasons[verdict % PAGE_VERDICTS]);
}

static json_t *describe_process(const struct fabric *fabric, const struct process *process,
				struct arena *arena, bool with_regions)
{
	const struct arena_header *header = arena->header;
	json_t *qps = json_array(), *regions = json_array(), *reasons = json_array();
	uint32_t reason_count = header->error_count;

	for (uint32_t i = 0; i < header->qp_end && i < ARENA_MAX_QPS; i++) {
		const struct qp_record *record = arena_qp(arena, i);

		if (record && record->qpn && record->type != QPT_XRC_DOOR)
			json_array_append_new(qps, describe_qp(fabric, record));
	}
	for (uint32_t i = 0; with_regions && i < header->key_end && i < ARENA_MAX_KEYS; i++) {
		const struct key_record *record = arena_key(arena, i);
		uint64_t state = record->state;

		if (key_is_open(state) && record->kind == KEY_REGION)
			json_array_append_new(
				regions, describe_region(fabric, header, record, (uint32_t)state));
	}
	for (uint32_t i = reason_count - (uint32_t)min_u64(reason_count, RECENT_ERRORS);
	     i != reason_count; i++)
		json_array_append_new(reasons, text(header->errors[i % RECENT_ERRORS], LINE_BYTES));
	return json_pack("{si sI so so so so}", "pid", (int)process->pid, "errors",
			 (json_int_t)reason_count, "name",
			 text(process->name, sizeof(process->name)), "queue_pairs", qps, "regions",
			 regions, "recent_errors", reasons);
}

static void add_process(const struct attachment *attachment, uint32_t member_id, json_t *processes,
			struct port_traffic *sum, bool with_regions)
{
	struct control_message message = { .code = CONTROL_MEMBER, .a = member_id };
	struct arena *arena = calloc(1, sizeof(*arena));
	struct process process;
	struct message_fds fds = { 0 };

	if (arena && !control_call(attachment->socket, &message, NULL, &fds) &&
	    !arena_open(arena, message_take_fd(&fds, MEMBER_FD_ARENA))) {
		memcpy(&process, message.data, sizeof(process));

		json_t *description =
			describe_process(attachment->fabric, &process, arena, with_regions);
		struct device_range devices =
			attachment->fabric->members[member_slot(member_id)].devices;

		json_object_set_new(description, "node",
				    devices.count == 1 ? node_name(attachment, devices.first)
						       : json_null());
		json_array_append_new(processes, description);
		traffic_sum_add(sum, arena);
		arena_close(arena);
	}
	message_close_fds(&fds);
	free(arena);
}

static json_t *describe_listeners(int socket)
{
	struct control_message message = { .code = CONTROL_CM_LISTENER };
	json_t *listeners = json_array();
	struct control_listener listener;

	while (!control_call(socket, &message, NULL, NULL)) {
		memcpy(&listener, message.data, sizeof(listener));
		json_array_append_new(
			listeners,
			json_pack("{si so si ss}", "pid", (int)listener.pid, "address",
				  text(listener.address, sizeof(listener.address)), "port",
				  listener.port, "type", listener.is_datagram ? "UD" : "RC"));
		message = (struct control_message){ .code = CONTROL_CM_LISTENER, .a = message.a };
	}
	return listeners;
}

static json_t *describe_interface(struct fabric *fabric, const struct interface *interface)
{
	struct port *port = fabric_port(fabric, interface->port);
	json_t *addresses = json_array(), *channels = json_array();

	for (unsigned i = 0; i < INTERFACE_ADDRESSES; i++) {
		const struct interface_address *address = &interface->addresses[i];

		if (!gid_is_empty(&address->ip))
			json_array_append_new(
				addresses,
				json_sprintf("%s/%u", gid_to_text(&address->ip).text,
					     address->prefix_bits -
						     (gid_is_ipv4(&address->ip) ? 96U : 0)));
	}
	for (uint32_t i = 0; i < interface->channel_count && i < MAX_CHANNELS; i++) {
		json_t *channel = json_pack("{si}", "channel", (int)i);

		for (enum channel_counter counter = 0; counter < CHANNEL_COUNTERS; counter++)
			json_object_set_new(
				channel, channel_counter_name(counter),
				json_integer((json_int_t)interface->channels[i].counters[counter]));
		json_array_append_new(channels, channel);
	}
	return json_pack("{so ss si so si so so so si sb so so}", "name",
			 text(interface->name, sizeof(interface->name)), "type",
			 interface->pkey ? "ipoib" : "tap", "pid", (int)interface->pid, "device",
			 device_name(fabric, (uint16_t)port_id_device(interface->port)), "port",
			 port_id_number(interface->port), "link_address",
			 interface->pkey
				 ? json_string(ipoib_address_text(
						       &(struct link_address){ interface->qpn,
									       port->gids[0].gid })
						       .text)
				 : hex_groups(port->mac, sizeof(port->mac), 1),
			 "pkey", interface->pkey ? json_integer(interface->pkey) : json_null(),
			 "qkey", interface->pkey ? json_integer(interface->qkey) : json_null(),
			 "mtu", (int)interface->mtu, "carrier", (int)interface->has_carrier,
			 "addresses", addresses, "channels", channels);
}

static json_t *describe_faults(const struct injections *injections)
{
	json_t *faults = json_array();

	for (const struct injection_record *record = injections->records;
	     record < injections->records + min_u64(injections->end, MAX_INJECTIONS); record++)
		if (record->phase)
			json_array_append_new(
				faults,
				json_pack("{so ss sb sI sI}", "fault",
					  text(record->terms.text, sizeof(record->terms.text)),
					  "state",
					  record->phase == INJECTION_PENDING ? "pending" : "active",
					  "of_run", record->terms.aim.run != 0, "seed",
					  (json_int_t)record->terms.seed, "hits",
					  (json_int_t)record->hits));
	return faults;
}

static json_t *describe_fabric(const struct attachment *attachment, bool with_regions)
{
	struct fabric *fabric = attachment->fabric;
	json_t *devices = json_array(), *processes = json_array(), *interfaces = json_array();
	struct port_traffic sum;

	traffic_sum_start(&sum, fabric);
	for (uint32_t slot = 0; slot < fabric->member_end && slot < MAX_MEMBERS; slot++) {
		uint32_t member_id = (uint32_t)(fabric->members[slot].presence >> 32);

		if (member_id)
			add_process(attachment, member_id, processes, &sum, with_regions);
	}
	for (uint32_t i = 0; i < fabric->device_end; i++)
		if (fabric->devices[i].port_count)
			json_array_append_new(devices, describe_device(attachment, i, &sum));
	fabric_for_each_interface(interface, fabric)
		if (interface->port)
			json_array_append_new(interfaces, describe_interface(fabric, interface));

	const struct fabric_settings *settings = &fabric->settings;

	json_t *limits = json_object();
	const char *name;
	uint32_t value;

	for (size_t i = 0; (name = limits_describe(&settings->limits, i, &value)); i++)
		json_object_set_new(limits, name, json_integer(value));
	return json_pack("{so ss ss so ss ss ss so si so so so so so sI}", "fabric",
			 text(settings->name, sizeof(settings->name)), "version", SOFTHCA_VERSION,
			 "link", options_value(settings, OPTION_LINK).text, "netdev",
			 settings->netdev[0] ? text(settings->netdev, sizeof(settings->netdev))
					     : json_null(),
			 "path", options_value(settings, OPTION_PATH).text, "memory",
			 options_value(settings, OPTION_MEMORY).text, "profile",
			 options_value(settings, OPTION_PROFILE).text, "limits", limits,
			 "manager_pid", (int)attachment->manager_pid, "devices", devices,
			 "processes", processes, "listeners",
			 describe_listeners(attachment->socket), "interfaces", interfaces, "faults",
			 describe_faults(&fabric->injections), "findings",
			 (json_int_t)fabric->findings);
}

/* Asking for the listeners comes last, and so waits for the manager to retire a member. */
json_t *inspect_fabric(const struct attachment *attachment, bool with_regions)
{
	for (int tries = 1;; tries++) {
		uint32_t retirements = attachment->fabric->retirements;
		json_t *description = describe_fabric(attachment, with_regions);

		if (retirements == attachment->fabric->retirements || tries == TRIES)
			return description;
		json_decref(description);
	}
}
