/* A cluster's first process: it builds the hosts, serves them while the program runs, and clears
 * up. */
#pragma once

#include "tools/cli/fault_spec.h"
#include "tools/cli/options.h"

/* Returns the wait status to end with. It ends early if the other end of `lifeline` closes. */
int init_run(const struct options *options, struct faults *faults, int lifeline, bool has_terminal);
