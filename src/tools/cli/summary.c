#include "tools/cli/summary.h"

#include "tools/cli/inspect.h"
#include "tools/cli/inspect_process.h"
#include "tools/cli/report.h"

#include <unistd.h>

/* Returns NULL if the manager has gone. */
static json_t *describe_host(const struct attachment *attachment, uint32_t node, const char *name)
{
	struct control_message message = { CONTROL_TOTALS, .node = node };
	const struct totals *totals = &message.totals;

	if (control_call(attachment->socket, &message, NULL, NULL))
		return NULL;
	return json_pack("{so sI sI sI sI}", "name", inspect_text(name, HOST_NAME_BYTES),
			 "bytes_out", (json_int_t)totals->bytes_out, "bytes_in",
			 (json_int_t)totals->bytes_in, "operations", (json_int_t)totals->operations,
			 "errors", (json_int_t)totals->errors);
}

/* A run within a cluster is told only of itself. */
static bool add_hosts(json_t *hosts, const struct attachment *attachment,
		      const struct options *options)
{
	char name[HOST_NAME_BYTES] = "";

	for (uint32_t host = 0; host < options->settings.host_count; host++)
		if (json_array_append_new(hosts,
					  describe_host(attachment, host + 1,
							attachment->fabric->hosts[host].name)))
			return false;
	gethostname(name, sizeof(name) - 1);
	return options->settings.host_count ||
	       !json_array_append_new(hosts, describe_host(attachment, 0, options->node ?: name));
}

static void print_table(const json_t *hosts)
{
	int width = (int)strlen("host");
	const json_t *host;
	size_t i;

	json_array_foreach(hosts, i, host) width =
		(int)max_u64((uint64_t)width, strlen(string_at(host, "name")));
	fprintf(stderr, "%-*s %15s %15s %12s %7s\n", width, "host", "bytes out", "bytes in",
		"operations", "errors");
	json_array_foreach(hosts, i, host)
		fprintf(stderr, "%-*s %15lld %15lld %12lld %7lld\n", width, string_at(host, "name"),
			number_at(host, "bytes_out"), number_at(host, "bytes_in"),
			number_at(host, "operations"), number_at(host, "errors"));
}

static bool has_traffic(const json_t *hosts)
{
	const json_t *host;
	size_t i;

	json_array_foreach(hosts, i, host) if (number_at(host, "bytes_out") ||
					       number_at(host, "bytes_in")) return true;
	return false;
}

static int give(json_t *summary, const struct options *options, FILE *json)
{
	const json_t *hosts = json_object_get(summary, "hosts");

	if (options->given & OPTION_BIT(OPTION_SUMMARY))
		print_table(hosts);
	if (json &&
	    (json_dumpf(summary, json, JSON_INDENT(2)) || fputc('\n', json) < 0 || fflush(json)))
		return fail(EXIT_OURS, "cannot write %s: %s", options->summary_file,
			    strerror(errno));
	if (options->given & OPTION_BIT(OPTION_REQUIRE_TRAFFIC) && !has_traffic(hosts))
		return fail(EXIT_NO_TRAFFIC, "--require-traffic: no RDMA byte has moved; %s",
			    options->settings.host_count
				    ? "did the program run on more than one host?"
				    : "on one host, middleware prefers its own shared memory, so "
				      "try 'softhca cluster'");
	return EXIT_SUCCESS;
}

int summary_give(const struct attachment *attachment, const struct options *options, FILE *json)
{
	json_t *summary = json_pack("{s[]}", "hosts");
	int status =
		add_hosts(json_object_get(summary, "hosts"), attachment, options)
			? give(summary, options, json)
			: fail(EXIT_OURS,
			       "the fabric has ended before its program, and its counts with it");

	json_decref(summary);
	return status;
}
