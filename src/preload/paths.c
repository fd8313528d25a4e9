#include "preload/paths.h"

#include "base/os.h"
#include "preload/export.h"
#include "shm/session.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

/* Returns what follows the prefix, or NULL. A run of slashes counts as one. */
EARLY static const char *skip_prefix(const char *path, const char *prefix)
{
	for (; *prefix; prefix++) {
		if (*path++ != *prefix)
			return NULL;
		while (*prefix == '/' && *path == '/')
			path++;
	}
	return path;
}

EARLY bool paths_is_ours(const char *path)
{
	return path &&
	       (skip_prefix(path, "/sys/class/infiniband") ||
		skip_prefix(path, "/sys/class/misc/rdma_cm") ||
		skip_prefix(path, "/dev/infiniband")) &&
	       session_directory();
}

bool paths_is_cm_device(const char *path)
{
	const char *rest = skip_prefix(path, "/dev/infiniband/rdma_cm");

	return rest && !*rest;
}

/* On a connection of its own: the caller may hold any lock, or never use a verb. */
static void update_counters(void)
{
	struct control_message message = { .code = CONTROL_COUNTERS };
	int saved = errno, fd = control_connect(session_directory());

	if (fd >= 0)
		control_call(fd, &message, NULL, NULL);
	os_close(&fd);
	errno = saved;
}

const char *paths_redirect(const char *path, char *buffer)
{
	if (strstr(path, "counters"))
		update_counters();
	if (snprintf(buffer, PATH_MAX, "%s/" FABRIC_TREE_NAME "%s", session_directory(), path) >=
	    PATH_MAX)
		return path;
	return buffer;
}

void paths_restore(char *path)
{
	const char *rest = skip_prefix(path, session_directory());

	if (rest && (rest = skip_prefix(rest, "/" FABRIC_TREE_NAME)))
		memmove(path, rest, strlen(rest) + 1);
}
