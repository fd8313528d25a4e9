/* The command's connection to a fabric's manager. */
#pragma once

#include "abi/subnet.h"
#include "ipc/control.h"

#include <limits.h>

struct attachment {
	int socket;
	struct fabric *fabric;
	struct subnet *subnet; /* on InfiniBand */
	pid_t manager_pid;
	uint32_t node; /* as CONTROL_VIEW takes it */
	uint32_t host; /* of a cluster: that of --node, or else the caller's, or else the first */
	char directory[PATH_MAX];
	bool has_started; /* the manager */

	/* While it replaces a manager that has retired. */
	struct message_fds predecessor;
	struct fabric_settings settings;
};
