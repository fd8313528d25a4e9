#include "preload/paths.h"

#include "base/os.h"
#include "preload/cm_device.h"
#include "preload/export.h"
#include "preload/mad_device.h"
#include "shm/session.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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

bool paths_open_device(const char *path, int flags, int *result)
{
	const char *cm = skip_prefix(path, "/dev/infiniband/rdma_cm");
	const char *issm = skip_prefix(path, "/dev/infiniband/issm");
	const char *number = issm ? issm : skip_prefix(path, "/dev/infiniband/umad");

	if (cm && !*cm)
		*result = cm_device_open(flags);
	else if (number && *number && !number[strspn(number, "0123456789")] && !(flags & O_PATH))
		*result = mad_device_open((uint32_t)min_u64(strtoul(number, NULL, 10), UINT32_MAX),
					  issm, flags);
	else
		return false;
	return true;
}

/* On a connection of its own: the caller may hold any lock, or never use a verb. */
static void update_counters(void)
{
	struct control_message message = { CONTROL_COUNTERS, session_node() };
	int saved = errno, fd = control_connect(session_directory());

	if (fd >= 0)
		control_call(fd, &message, NULL, NULL);
	os_close(&fd);
	errno = saved;
}

const char *paths_redirect(const char *path, char *buffer)
{
	/* Once the fabric has ended, anyone may put a tree of their own in its place. */
	if (!control_owns_directory(session_directory()))
		return "";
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
