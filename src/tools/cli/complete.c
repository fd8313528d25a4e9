/* Completion for the shell. It prints nothing where a file's name is due. */
#include "tools/cli/fault.h"

#include "tools/cli/command_table.h"
#include "tools/cli/commands.h"

/* Has the shell complete a program's name. */
#define WANTS_PROGRAM 3

/* Prints the first `kept` bytes of the word, and the choice, if the rest starts that. */
static void offer(const char *word, size_t kept, const char *choice)
{
	if (!strncasecmp(choice, word + kept, strlen(word + kept)))
		printf("%.*s%s\n", (int)kept, word, choice);
}

static size_t after_last_comma(const char *word, size_t kept)
{
	const char *comma = strrchr(word + kept, ',');

	return comma ? (size_t)(comma + 1 - word) : kept;
}

static void offer_faults(const char *word, size_t kept)
{
	char choice[80];

	kept = after_last_comma(word, kept);
	for (size_t i = 0; fault_spec_suggest(i, choice, sizeof(choice)); i++)
		if (strchr(word + kept, '=') ? strchr(choice, '=') && strchr(choice, '=')[1]
					     : !strchr(choice, '=') || !strchr(choice, '=')[1])
			offer(word, kept, choice);
}

static void offer_values(enum option_id id, const char *word, size_t kept)
{
	if (id == OPTION_FAULT)
		offer_faults(word, kept);
	for (size_t i = 0; id != OPTION_IDS && options_choice(id, i); i++)
		offer(word, after_last_comma(word, kept), options_choice(id, i));
}

static void offer_options(const struct command *command, const char *word)
{
	char choice[32];

	if (strchr(word, '=')) {
		offer_values(options_find(word, command->options), word, strcspn(word, "=") + 1);
		return;
	}
	for (enum option_id id = 0; id < OPTION_IDS; id++)
		if (command->options & OPTION_BIT(id) &&
		    snprintf(choice, sizeof(choice), "--%s", options_name(id)))
			offer(word, 0, choice);
	offer(word, 0, "--help");
}

static int complete(const struct command *command, char **words)
{
	bool starts_program = command->options & OPTIONS_COME_FIRST;

	for (; words[1]; words++) {
		enum option_id id = strncmp(*words, "--", 2)
					    ? OPTION_IDS
					    : options_find(*words, command->options);

		if (starts_program && id == OPTION_IDS)
			return !strcmp(*words, "--") && !words[2] ? WANTS_PROGRAM : EXIT_SUCCESS;
		if (id != OPTION_IDS && options_takes_value(id) && !strchr(*words, '=') &&
		    !(++words)[1]) {
			offer_values(id, *words, 0);
			return EXIT_SUCCESS;
		}
	}
	if (**words == '-')
		offer_options(command, *words);
	else if (command->run == command_fault)
		offer_faults(*words, 0);
	else if (starts_program || command->run == command_doctor)
		return WANTS_PROGRAM;
	return EXIT_SUCCESS;
}

int command_complete(const struct options *options)
{
	char **words = options->arguments;

	for (const struct command *command = commands; words[0] && command->name; command++) {
		if (command->summary && !words[1])
			offer(words[0], 0, command->name);
		else if (command->summary && !strcmp(words[0], command->name))
			return complete(command, words + 1);
	}
	if (words[0] && words[0][0] == '-' && !words[1]) {
		offer(words[0], 0, "--help");
		offer(words[0], 0, "--version");
	}
	return EXIT_SUCCESS;
}
