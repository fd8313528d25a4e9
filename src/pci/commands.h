/* The commands that only a guest's kernel gives, or that answer it otherwise than a program. */
#pragma once

#include "mlx5/command.h"

extern const struct command_entry hca_commands[], destroy_commands[], port_commands[],
	register_commands[], flow_table_commands[], xrc_commands[];
