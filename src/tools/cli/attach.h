/* Connecting to a fabric's manager, and starting it if need be. */
#pragma once

#include "tools/cli/attachment.h"
#include "tools/cli/options.h"

/* The word after `softhca` with which the command runs itself as a manager. */
#define MANAGER_COMMAND "manager"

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

/* That of --model, or else the fabric's. */
enum model attach_model(const struct attachment *attachment, const struct options *options);

/* Returns false if the manager does not answer. */
bool attach_end_fabric(const struct attachment *attachment);

/* Unmaps the fabric, and no longer keeps it up. */
void detach(struct attachment *attachment);

/* The body of MANAGER_COMMAND. */
int attach_become_manager(const struct options *options);
