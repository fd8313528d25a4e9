/* The commands that stand on an adapter until they are ended. Each returns the exit status. */
#pragma once

#include "tools/cli/options.h"

int command_ipoib(const struct options *options);
int command_tap(const struct options *options);
int command_hairpin(const struct options *options);

/* This one makes a transfer, and ends. */
int command_trial(void);
