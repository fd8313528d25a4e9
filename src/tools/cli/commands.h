/* The commands. Each returns the exit status. */
#pragma once

#include "tools/cli/options.h"

int command_run(const struct options *options);
/* Becomes the program in src/nic, which stands on the adapter as any other does. */
int command_nic(const struct options *options);
int command_up(const struct options *options);
int command_env(const struct options *options);
int command_down(const struct options *options);
int command_status(const struct options *options);
int command_fault(const struct options *options);
int command_doctor(const struct options *options);
int command_capture(const struct options *options);
int command_top(const struct options *options);

/* For completion.bash: prints what the last of the words after `softhca` can become. */
int command_complete(const struct options *options);

struct command {
	const char *name; /* NULL after the last */
	int (*run)(const struct options *options);
	unsigned options;
	const char *arguments; /* NULL if it takes none */
	const char *summary;   /* NULL if it is not for users */
};

extern const struct command commands[];
