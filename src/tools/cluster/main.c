/* What `softhca cluster` and `softhca on` become, and what a cluster has in place of ssh. */
#include "tools/cli/attach.h"
#include "tools/cli/program.h"
#include "tools/cli/report.h"
#include "tools/cli/subnet.h"
#include "tools/cli/suppression_file.h"
#include "tools/cluster/cluster.h"
#include "tools/cluster/on.h"
#include "tools/cluster/start.h"

#include <unistd.h>

static int print_help(void)
{
	char path[PATH_MAX];

	if (program_find_own(COMMAND_FROM_LIBRARY, path))
		execl(path, "softhca", "cluster", "--help", NULL);
	return fail(EXIT_USAGE, "see 'softhca cluster --help'");
}

int main(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "";
	struct options options;

	if (argc && !strcmp(basename(argv[0]), "ssh"))
		return command_on(argv + 1, true);
	if (!strcmp(word, "on"))
		return command_on(argv + 2, false);
	if (!strcmp(word, MANAGER_COMMAND))
		return options_parse(&options, MANAGER_OPTIONS, argv + 1) &&
				       options_read_limits(&options)
			       ? attach_become_manager(&options)
			       : EXIT_USAGE;
	if (strcmp(word, "cluster") != 0)
		return fail(EXIT_USAGE,
			    "this program is started by 'softhca cluster' and 'softhca on'");

	/* These name the fabric and the node of an outer run, and not what is wanted of the
	 * cluster. */
	if (getenv(FABRIC_DIRECTORY_VARIABLE)) {
		unsetenv(options_variable(OPTION_FABRIC));
		unsetenv(options_variable(OPTION_NODE));
	}
	if (!options_parse(&options, CLUSTER_OPTIONS | OPTIONS_COME_FIRST, argv + 1))
		return EXIT_USAGE;
	if (options.wants_help)
		return print_help();
	return options_read_limits(&options) && subnet_read_topology(&options) &&
			       suppression_files_read(&options)
		       ? cluster_start(&options)
		       : EXIT_USAGE;
}
