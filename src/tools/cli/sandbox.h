/* Namespaces for an ordinary user, who keeps the same IDs in them. */
#pragma once

#include "util/util.h"

/*
 * unshare(), with a user namespace if the caller lacks the privilege. Mounts then stay private.
 * Returns false after reporting; `what` is the command or option that needs it.
 */
bool sandbox_enter(int flags, const char *what);

/* The same without a report. Returns 0 or a negative errno. */
int sandbox_try(int flags);

/* Mounts a new proc or sysfs over the old. Returns false after reporting. */
bool sandbox_mount_anew(const char *type, const char *path);

/* Each returns 0 or a negative errno. The first makes a file if there is none. */
int sandbox_write(const char *path, const char *text);
int sandbox_bind(const char *source, const char *target);
