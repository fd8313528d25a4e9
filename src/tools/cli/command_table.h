/* The commands, with what their help says. */
#pragma once

#include "tools/cli/options.h"

struct command {
	const char *name; /* NULL after the last */
	int (*run)(const struct options *options);
	uint64_t options;
	const char *arguments; /* NULL if it takes none */
	const char *summary;   /* NULL if it is not for users */
};

extern const struct command commands[];

/* For completion.bash: prints what the last of the words after `softhca` can become. */
int command_complete(const struct options *options);
