/* `softhca cluster`, as the process that the user has started. */
#pragma once

#include "tools/cli/options.h"

/* Returns the exit status. */
int cluster_start(struct options *options);
