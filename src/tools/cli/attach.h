/* The command's connection to a fabric's manager, which it starts if need be. */
#pragma once

#include "abi/subnet.h"
#include "ipc/control.h"
#include "tools/cli/options.h"

#include <limits.h>

/* The word after `softhca` with which the command runs itself as a manager. */
#define MANAGER_COMMAND "manager"

struct attachment {
	int socket;
	struct fabric *fabric;
	struct subnet *subnet; /* on InfiniBand */
	pid_t manager_pid;
	char directory[PATH_MAX];
	bool has_started; /* the manager */

	/* While it replaces a manager that has retired. */
	struct message_fds predecessor;
	struct fabric_settings settings;
};

enum attach_mode {
	ATTACH_OR_START,
	ATTACH_IF_RUNNING,
	ATTACH_ANY_VERSION, /* leaves `fabric` NULL */
};

/* Returns 0, -ENOENT if no such fabric runs, or another negative errno that it has reported. */
int attach(struct attachment *attachment, const struct options *options, enum attach_mode mode);

/*
 * Attaches to the fabric that was named, or else to the first that runs of those named after a
 * link, and leaves its name in `options`. Returns as attach() does, but reports -ENOENT too.
 */
int attach_to_any(struct attachment *attachment, struct options *options, bool prefers_subnet);

/* Reports a manager that does not answer, and returns -ETIMEDOUT. */
int attach_fail_silent(const char *name);

/* Unmaps the fabric, and no longer keeps it up. */
void detach(struct attachment *attachment);

/* The body of MANAGER_COMMAND. */
int attach_become_manager(const struct options *options);
