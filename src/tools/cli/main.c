
#include "tools/cli/command_table.h"
#include "tools/cli/commands.h"
#include "tools/cli/fault_spec.h"
#include "tools/cli/report.h"
#include "tools/cli/subnet.h"
#include "tools/cli/suppression_file.h"

#define HELP_COLUMNS 80

static int print_help(void)
{
	puts("Usage: softhca COMMAND [OPTION...]\n\n"
	     "A software RDMA adapter for unmodified programs.\n\nCommands:");
	for (size_t i = 0; commands[i].name; i++)
		if (commands[i].summary)
			printf("  %-11s%s\n", commands[i].name, commands[i].summary);
	puts("\nOptions of run, which are also SOFTHCA_FABRIC and so on:");
	options_print_help(stdout, RUN_OPTIONS);
	puts("\nSee 'softhca COMMAND --help' and softhca(1).");
	return EXIT_SUCCESS;
}

static void print_paragraph(const char *text)
{
	putchar('\n');
	while (strlen(text) > HELP_COLUMNS) {
		const char *space = memrchr(text, ' ', HELP_COLUMNS + 1);

		printf("%.*s\n", (int)(space - text), text);
		text = space + 1;
	}
	puts(text);
}

static int print_command_help(const struct command *command)
{
	printf("Usage: softhca %s%s%s%s\n\n%s.\n%s", command->name,
	       command->options ? " [OPTION...]" : "", command->arguments ? " " : "",
	       command->arguments ? command->arguments : "",
	       command->summary ? command->summary : "Started by the other commands",
	       command->options ? "\nOptions:\n" : "");
	options_print_help(stdout, command->options);
	if (command->options & OPTION_BIT(OPTION_FAULT_PLAN))
		print_paragraph("The faults are " FAULT_FORMS ". softhca(1) lists their filters.");
	return EXIT_SUCCESS;
}

static int dispatch(char **words)
{
	struct options options;

	if (!words[0])
		return fail(EXIT_USAGE, "no command given; see 'softhca --help'");
	if (!strcmp(words[0], "--help") || !strcmp(words[0], "-h") || !strcmp(words[0], "help"))
		return print_help();
	if (!strcmp(words[0], "--version"))
		return puts("softhca " SOFTHCA_VERSION) < 0;

	for (const struct command *command = commands; command->name; command++) {
		if (strcmp(words[0], command->name) != 0)
			continue;
		if (command->run == command_cluster &&
		    !(words[1] && (!strcmp(words[1], "--help") || !strcmp(words[1], "-h"))))
			return command_cluster(&(struct options){ .words = words });
		if (!options_parse(&options, command->options, words))
			return EXIT_USAGE;
		if (options.wants_help)
			return print_command_help(command);
		if (options.arguments[0] && !command->arguments)
			return fail(EXIT_USAGE, "%s takes no argument, but got '%s'", command->name,
				    options.arguments[0]);
		return options_read_limits(&options) && subnet_read_topology(&options) &&
				       suppression_files_read(&options)
			       ? command->run(&options)
			       : EXIT_USAGE;
	}
	return fail(EXIT_USAGE, "unknown %s '%s'; see 'softhca --help'",
		    words[0][0] == '-' ? "option" : "command", words[0]);
}

int main(int argc, char **argv)
{
	int status = dispatch(argv + (argc > 0));

	if (fflush(stdout) || ferror(stdout))
		return fail(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
	return status;
}
