/* The program that `softhca run` is to become, and the environment that attaches it. */
#pragma once

#include "tools/cli/options.h"

#include <limits.h>

/* Finds a file of ours beside the command, as both the build tree and an install have it. */
bool program_find_own(const char *name, char path[PATH_MAX]);
/* The same, but it reports a file that is missing. */
bool program_find_helper(const char *name, char path[PATH_MAX]);

char **program_or_shell(char **arguments);

/* Reports an errno, and returns the exit status for it. */
int program_cannot_run(const char *name, int error);

/* Looks `name` up as execvp does. Returns 0 or a negative errno. */
int program_find(const char *name, char path[PATH_MAX]);

/* Returns why the library cannot be preloaded into the program, or NULL. */
const char *program_obstacle(const char *path);

/* Whether it has a copy of libibverbs in it. This reads the whole file. */
bool program_has_own_verbs(const char *path);

/* Calls `set` for each variable that a program needs. Returns false after reporting a failure. */
bool program_environment(const struct options *options, enum model model, const char *directory,
			 void (*set)(const char *name, const char *value));

/* A `set` for this process's own environment. */
void program_set_variable(const char *name, const char *value);
