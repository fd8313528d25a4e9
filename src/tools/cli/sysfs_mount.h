/* The adapters' tree, really mounted in /sys, for programs that pass no hook of the library's. */
#pragma once

#include "tools/cli/attach.h"

/*
 * For a caller with a mount namespace of its own. `node` is as CONTROL_VIEW takes it, and
 * `directory` is that view's. Returns false after reporting.
 */
bool sysfs_mount(const struct attachment *attachment, uint32_t node, const char *directory,
		 enum model model);
