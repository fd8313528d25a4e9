/* What `softhca ipoib`, `tap` and `hairpin` become, with their words, once the fabric is there. */
#include "tools/cli/report.h"
#include "tools/nic/commands.h"
#include "tools/nic/life.h"
#include "tools/nic/session.h"

#include <sched.h>

#define USUAL_MAX_CHANNELS 4

static const struct command {
	const char *name;
	int (*run)(const struct options *options);
	uint64_t options;
	bool needs_subnet;
} commands[] = {
	{ "ipoib", command_ipoib, IPOIB_OPTIONS, true },
	{ "tap", command_tap, TAP_OPTIONS, false },
	{ "hairpin", command_hairpin, NIC_OPTIONS, false },
};

static int run(const struct command *command, char **words)
{
	struct options options;
	cpu_set_t cpus;

	if (!options_parse(&options, command->options, words) || options.wants_help)
		return EXIT_USAGE;
	if (!options.channels)
		options.channels =
			sched_getaffinity(0, sizeof(cpus), &cpus)
				? USUAL_MAX_CHANNELS
				: (uint32_t)min_u64((uint64_t)CPU_COUNT(&cpus), USUAL_MAX_CHANNELS);
	if (!life_begin(options.given & OPTION_BIT(OPTION_DAEMON)))
		return EXIT_FAILURE;

	int ret = session_connect(&nic_session);

	if (ret)
		return fail(EXIT_FAILURE, "cannot reach the fabric: %s", strerror(-ret));
	if (nic_session.subnet && !command->needs_subnet)
		return fail(EXIT_USAGE, "%s is for Ethernet, and fabric '%s' is InfiniBand",
			    command->name, nic_session.fabric->settings.name);
	return command->run(&options);
}

int main(int argc, char **argv)
{
	session_init(&nic_session, 0);
	if (argc > 1 && !strcmp(argv[1], "doctor"))
		return command_trial();
	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(commands); i++)
		if (!strcmp(argv[1], commands[i].name))
			return run(&commands[i], argv + 1);
	return fail(EXIT_USAGE, "this program is started by 'softhca ipoib', 'tap' and 'hairpin'");
}
