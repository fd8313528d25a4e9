/* What a guest's driver is told that the function can do. */
#pragma once

#include "mlx5/command.h"

command_handler query_guests_capabilities;
