/* The commands. Each returns the exit status. */
#pragma once

#include "tools/cli/options.h"

int command_run(const struct options *options);
/* Becomes the program in src/tools/nic, which stands on the adapter as any other does. */
int command_nic(const struct options *options);
/* Becomes the program in src/tools/cluster. It reads the options itself, since `on` takes ssh's. */
int command_cluster(const struct options *options);
/* Runs the program in src/tools/vfio, as `run` does any other. */
int command_vfio_user(const struct options *options);

int command_up(const struct options *options);
int command_env(const struct options *options);
int command_down(const struct options *options);
int command_status(const struct options *options);
int command_why(const struct options *options);
int command_doctor(const struct options *options);
int command_top(const struct options *options);
