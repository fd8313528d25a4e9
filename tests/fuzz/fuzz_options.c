/* A command line, with spaces between its words; and the same bytes as text to print. */
#include "fuzz.h"

#include "tools/cli/options.h"
#include "tools/cli/report.h"

#include <jansson.h>
#include <string.h>

const char *const fuzz_words[] = { " --fabric ", " --devices ",
				   " --ports=",	 " --memory ",
				   " --json",	 " -- ",
				   "copy",	 "1",
				   "16",	 " --link ",
				   "iwarp",	 " --netdev=",
				   " --mpa ",	 " --pkey 0x",
				   "../",	 "\xe2\x82\xac",
				   " --fault ",	 " --check-skip=cq,",
				   " --hosts ",	 " --link-rate ",
				   "gbit",	 " --link-delay=",
				   "us",	 " --link-mark ",
				   "KB",	 NULL };

static void check_printable(const uint8_t *data, size_t size)
{
	char text[64];

	printable(text, sizeof(text), (const char *)data, size);
	for (const char *c = text; *c; c++)
		require((uint8_t)*c >= 0x20 && *c != 0x7f);

	json_t *valid_utf8 = json_string(text);

	require(valid_utf8 != NULL);
	json_decref(valid_utf8);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static FILE *sink;
	char *line = strndup((const char *)data, size), *words[64] = { "run" }, *rest = NULL;
	FILE *real_stderr = stderr;
	struct options options;

	check_printable(data, size);
	for (size_t i = 1; line && i + 1 < ARRAY_SIZE(words); i++)
		words[i] = strtok_r(i > 1 ? NULL : line, " ", &rest);
	stderr = sink = sink ? sink : fopen("/dev/null", "w");
	if (options_parse(&options,
			  size % 3 ? (size % 2 ? RUN_OPTIONS : CLUSTER_OPTIONS) | OPTIONS_COME_FIRST
				   : IPOIB_OPTIONS,
			  words) &&
	    !options.wants_help) {
		const struct fabric_settings *settings = &options.settings;

		require(settings->name[0] && !strchr(settings->name, '/'));
		require(settings->host_count <= MAX_HOSTS);
		require(settings->device_count - 1 < MAX_DEVICES &&
			settings->port_count - 1 < MAX_PORTS);
	}
	stderr = real_stderr;
	free(line);
	return 0;
}
