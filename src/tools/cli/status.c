/* `softhca status`. The text is made from the JSON, so the two cannot disagree. */
#include "tools/cli/commands.h"

#include "tools/cli/inspect.h"
#include "tools/cli/queue_text.h"
#include "tools/cli/report.h"

/* A longer list is for --json. */
#define MAX_ROWS 32

static void print_rows(const json_t *object, const char *key, void (*print)(const json_t *row))
{
	const json_t *rows = json_object_get(object, key);
	size_t count = json_array_size(rows);

	for (size_t i = 0; i < count && i < MAX_ROWS; i++)
		print(json_array_get(rows, i));
	if (count > MAX_ROWS)
		printf("  ... and %zu more %s, which --json lists\n", count - MAX_ROWS, key);
}

static void print_gid(const json_t *gid)
{
	printf("    GID %lld  %s\n", number_at(gid, "index"), string_at(gid, "gid"));
}

static void print_port(const json_t *port)
{
	const json_t *counters = json_object_get(port, "counters");

	printf("  port %lld  %s  MTU %lld  out %lld bytes  in %lld bytes  dropped %lld\n",
	       number_at(port, "port"), string_at(port, "state"), number_at(port, "mtu"),
	       number_at(counters, "bytes_out"), number_at(counters, "bytes_in"),
	       number_at(counters, "receive_drops") + number_at(counters, "qkey_violations"));
	if (json_object_get(port, "lid"))
		printf("    LID %lld  LMC %lld  SM at LID %lld  address %s\n",
		       number_at(port, "lid"), number_at(port, "lmc"), number_at(port, "sm_lid"),
		       string_at(port, "address"));
	else
		printf("    MAC %s\n", string_at(port, "mac"));
	print_rows(port, "gids", print_gid);
	for (enum counter counter = 0; counter < COUNTERS; counter++)
		if (number_at(counters, counter_name(counter)))
			printf("    %s %lld\n", counter_name(counter),
			       number_at(counters, counter_name(counter)));
}

static void end_heading(const json_t *object)
{
	if (json_is_string(json_object_get(object, "node")))
		printf("  on %s", string_at(object, "node"));
	putchar('\n');
}

static void print_device(const json_t *device)
{
	printf("\n%s  GUID %s", string_at(device, "name"), string_at(device, "guid"));
	if (json_is_true(json_object_get(device, "removed")))
		fputs("  removed", stdout);
	if (json_is_true(json_object_get(device, "guest")))
		fputs("  in a virtual machine", stdout);
	end_heading(device);
	print_rows(device, "ports", print_port);
}

static void print_qp(const json_t *qp)
{
	const json_t *counters = json_object_get(qp, "counters");

	printf("  QP %#llx  %s  %s  %s", number_at(qp, "qpn"), string_at(qp, "type"),
	       string_at(qp, "state"), string_at(qp, "device"));
	if (number_at(qp, "port"))
		printf(":%lld", number_at(qp, "port"));
	if (number_at(qp, "dest_qpn"))
		printf("  to QP %#llx", number_at(qp, "dest_qpn"));
	printf("  by %s  out %lld bytes  in %lld bytes\n", string_at(qp, "path"),
	       number_at(counters, "bytes_out"), number_at(counters, "bytes_in"));
	if (json_is_object(json_object_get(qp, "send_queue")))
		printf("    %s\n    %s\n", queue_text(qp, "send_queue").text,
		       queue_text(qp, "receive_queue").text);
}

static void print_cq(const json_t *cq)
{
	printf("  %s\n", queue_text_of_cq(cq).text);
}

static void print_region(const json_t *region)
{
	printf("  region %#llx  %lld bytes at %s  by %s: %s\n", number_at(region, "key"),
	       number_at(region, "length"), string_at(region, "address"), string_at(region, "way"),
	       string_at(region, "why"));
}

static void print_reason(const json_t *reason)
{
	printf("  error: %s\n", json_string_value(reason));
}

static void print_process(const json_t *process)
{
	printf("\nprocess %lld  %s", number_at(process, "pid"), string_at(process, "name"));
	end_heading(process);
	print_rows(process, "queue_pairs", print_qp);
	print_rows(process, "completion_queues", print_cq);
	print_rows(process, "regions", print_region);
	print_rows(process, "recent_errors", print_reason);
}

static void print_listener(const json_t *listener)
{
	printf("\nprocess %lld listens on %s port %lld for %s\n", number_at(listener, "pid"),
	       string_at(listener, "address"), number_at(listener, "port"),
	       string_at(listener, "type"));
}

static void print_address(const json_t *address)
{
	printf("  address %s\n", json_string_value(address));
}

static void print_channel(const json_t *channel)
{
	printf("  channel %lld", number_at(channel, "channel"));
	for (enum channel_counter counter = 0; counter < CHANNEL_COUNTERS; counter++) {
		const char *name = channel_counter_name(counter);

		if (number_at(channel, name) || counter == CHANNEL_PACKETS_OUT ||
		    counter == CHANNEL_PACKETS_IN)
			printf("  %s %lld", name, number_at(channel, name));
	}
	putchar('\n');
}

static void print_interface(const json_t *interface)
{
	printf("\ninterface %s  on %s:%lld  %s  MTU %lld", string_at(interface, "name"),
	       string_at(interface, "device"), number_at(interface, "port"),
	       json_is_true(json_object_get(interface, "carrier")) ? "carrier" : "no carrier",
	       number_at(interface, "mtu"));
	if (number_at(interface, "pkey"))
		printf("  P_Key %#llx  Q_Key %#llx", number_at(interface, "pkey"),
		       number_at(interface, "qkey"));
	printf("  process %lld\n  link %s\n", number_at(interface, "pid"),
	       string_at(interface, "link_address"));
	print_rows(interface, "addresses", print_address);
	print_rows(interface, "channels", print_channel);
}

static void print_host(const json_t *host)
{
	printf("host %s  %s", string_at(host, "name"), string_at(host, "address"));
	if (json_is_false(json_object_get(host, "on")))
		fputs("  off", stdout);
	if (number_at(host, "queue_drops") || number_at(host, "queue_marks"))
		printf("  its queue has dropped %lld frames, and marked %lld",
		       number_at(host, "queue_drops"), number_at(host, "queue_marks"));
	putchar('\n');
}

static void print_fault(const json_t *fault)
{
	printf("fault '%s'  %s%s  seed %lld  hits %lld\n", string_at(fault, "fault"),
	       string_at(fault, "state"),
	       json_is_true(json_object_get(fault, "of_run")) ? " for one run" : "",
	       number_at(fault, "seed"), number_at(fault, "hits"));
}

int command_status(const struct options *options)
{
	struct attachment attachment;
	struct options named = *options;

	if (attach_to_any(&attachment, &named, false))
		return EXIT_FAILURE;

	json_t *status = inspect_fabric(&attachment, true);

	if (!status)
		return fail(EXIT_FAILURE, "out of memory");
	if (options->given & OPTION_BIT(OPTION_JSON)) {
		json_dumpf(status, stdout, JSON_INDENT(2));
		putchar('\n');
	} else {
		printf("fabric %s  link %s  netdev %s  path %s  memory %s  manager %lld\n",
		       string_at(status, "fabric"), string_at(status, "link"),
		       string_at(status, "netdev"), string_at(status, "path"),
		       string_at(status, "memory"), number_at(status, "manager_pid"));
		print_rows(status, "hosts", print_host);
		print_rows(status, "faults", print_fault);
		if (number_at(status, "findings"))
			printf("findings of --check: %lld\n", number_at(status, "findings"));
		print_rows(status, "devices", print_device);
		print_rows(status, "interfaces", print_interface);
		print_rows(status, "processes", print_process);
		print_rows(status, "listeners", print_listener);
	}
	json_decref(status);
	return EXIT_SUCCESS;
}
