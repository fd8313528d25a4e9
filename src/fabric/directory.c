#include "fabric/directory.h"

#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

const char *directory_base(void)
{
	const char *base = getenv(RUNTIME_DIRECTORY_VARIABLE);

	if (base && base[0])
		return base;
	return access("/dev/shm", W_OK | X_OK) ? "/tmp" : "/dev/shm";
}

/* Root in a user namespace is still the user who made it, and must not meet the real root. */
static unsigned long outer_uid(void)
{
	unsigned long uid = geteuid();
	char map[4096], *at = map;

	os_read_text(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map));
	for (;;) {
		unsigned long inside = strtoul(at, &at, 10), outside = strtoul(at, &at, 10);
		unsigned long count = strtoul(at, &at, 10);

		if (!count)
			return uid;
		if (uid >= inside && uid - inside < count)
			return outside + (uid - inside);
	}
}

bool directory_path(const char *fabric_name, uint64_t namespace, char *path, size_t size)
{
	char suffix[24] = "";

	if (namespace)
		snprintf(suffix, sizeof(suffix), "@%llu", (unsigned long long)namespace);
	return (size_t)snprintf(path, size, "%s/softhca-%lu-%s%s", directory_base(), outer_uid(),
				fabric_name, suffix) < size;
}

int directory_open(const char *path, bool create)
{
	struct stat status;

	if (create && mkdir(path, 0700) && errno != EEXIST)
		return -errno;
	if (lstat(path, &status))
		return create && errno == ENOENT ? -EAGAIN : -errno;
	if (status.st_uid != geteuid())
		return -EPERM;

	int fd = os_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);

	if (fd < 0)
		return create && fd == -ENOENT ? -EAGAIN : fd;
	if (fstat(fd, &status) || status.st_uid != geteuid() ||
	    status.st_mode & (S_IRWXG | S_IRWXO)) {
		os_close(&fd);
		return -EPERM;
	}
	return fd;
}

bool directory_try_lock(int fd)
{
	struct stat status;

	return !flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &status) && status.st_nlink;
}

void directory_empty(int fd) /* NOLINT(misc-no-recursion): as deep as the tree */
{
	int own = os_open(fd, ".", O_RDONLY | O_DIRECTORY);
	DIR *entries = own < 0 ? NULL : fdopendir(own);

	if (!entries) {
		os_close(&own);
		return;
	}
	for (const struct dirent *entry; (entry = readdir(entries));) {
		const char *name = entry->d_name;

		if (!strcmp(name, ".") || !strcmp(name, "..") || !unlinkat(fd, name, 0))
			continue;

		int inner = os_open(fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);

		if (inner >= 0)
			directory_empty(inner);
		os_close(&inner);
		unlinkat(fd, name, AT_REMOVEDIR);
	}
	closedir(entries);
}

void directory_remove(int fd, const char *path)
{
	struct stat status;

	directory_empty(fd);
	/* If someone has removed it already, the path may be another manager's by now. */
	if (!fstat(fd, &status) && status.st_nlink)
		rmdir(path);
}
