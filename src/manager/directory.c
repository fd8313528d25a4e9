#include "manager/directory.h"

#include "util/os.h"

#include <dirent.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/stat.h>

/* No fabric's name has these. */
#define REFUGE_MARK "+"
#define LINKS_NAME "@links"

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

bool directory_home(const char *fabric_name, uint64_t namespace, char *path, size_t size)
{
	char suffix[24] = "";

	if (namespace)
		snprintf(suffix, sizeof(suffix), "@%llu", (unsigned long long)namespace);
	return (size_t)snprintf(path, size, "%s/softhca-%lu-%s%s", directory_base(), outer_uid(),
				fabric_name, suffix) < size;
}

/* Gives -ENOENT for anything but a directory of this user's. */
static int open_own(const char *path)
{
	struct stat status;

	if (lstat(path, &status))
		return -errno;
	if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
		return -ENOENT;

	/*
	 * A user namespace may show strangers under our ID, but O_NOATIME is for the owner alone.
	 */
	int fd = os_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NOATIME);

	if (fd < 0)
		return fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM ? fd : -ENOENT;

	int ret = fstat(fd, &status) || status.st_uid != geteuid() ? -ENOENT
		  : status.st_mode & (S_IRWXG | S_IRWXO)	   ? -EPERM
								   : fd;

	if (ret < 0)
		os_close(&fd);
	return ret;
}

/* Opens the fabric's next directory among the entries of the base. */
static int open_next(DIR *entries, const char *home, char *path)
{
	const char *name = strrchr(home, '/') + 1;
	size_t length = strlen(name);
	int fd = -ENOENT;

	for (const struct dirent *entry; fd == -ENOENT && (entry = readdir(entries));) {
		if (strncmp(entry->d_name, name, length) != 0 ||
		    (entry->d_name[length] && entry->d_name[length] != REFUGE_MARK[0]))
			continue;
		snprintf(path, PATH_MAX, "%s%s", home, entry->d_name + length);
		fd = open_own(path);
	}
	return fd;
}

static int find(const char *home, char *path)
{
	int fd = open_own(home);

	snprintf(path, PATH_MAX, "%s", home);
	if (fd != -ENOENT)
		return fd;

	DIR *entries = opendir(directory_base());

	if (!entries)
		return errno == EACCES ? -ENOENT : -errno;
	fd = open_next(entries, home, path);
	closedir(entries);
	return fd;
}

static int make(const char *home, char *path)
{
	struct stat status;

	snprintf(path, PATH_MAX, "%s", home);
	if (mkdir(home, 0700) && errno != EEXIST)
		return -errno;

	bool is_there = !lstat(home, &status);
	int fd = open_own(home);

	if (fd != -ENOENT)
		return fd;
	if (!is_there || lstat(home, &status))
		return -EAGAIN;

	/* No other command could find a refuge where it cannot list the names. */
	snprintf(path, PATH_MAX, "%s" REFUGE_MARK "XXXXXX", home);
	if (access(directory_base(), R_OK) || !mkdtemp(path))
		return -errno;
	fd = open_own(path);
	if (fd < 0)
		rmdir(path);
	return fd == -ENOENT ? -EAGAIN : fd;
}

int directory_open(const char *home, bool create, char *path)
{
	int fd = find(home, path);

	return fd == -ENOENT && create ? make(home, path) : fd;
}

int directory_remove_rivals(const char *home, const char *path)
{
	DIR *entries = opendir(directory_base());
	char other[PATH_MAX];
	int fd, ret = 0;

	if (!entries)
		return errno == EACCES ? 0 : -errno;
	while (!ret && (fd = open_next(entries, home, other)) != -ENOENT) {
		if (fd < 0)
			ret = fd;
		else if (strcmp(other, path) != 0 && directory_try_lock(fd))
			directory_remove(fd, other);
		else if (strcmp(other, path) != 0)
			ret = -EAGAIN;
		os_close(&fd);
	}
	closedir(entries);
	return ret;
}

bool directory_link(const char *file, char *link)
{
	char home[PATH_MAX / 2];
	int fd = directory_home(LINKS_NAME, 0, home, sizeof(home))
			 ? directory_open(home, true, link)
			 : -1;

	if (fd < 0)
		return false;
	os_close(&fd);
	snprintf(link + strlen(link), PATH_MAX - strlen(link), "/%" PRIx64 "-%s",
		 hash_text(HASH_START, file), strrchr(file, '/') + 1);
	return !symlink(file, link) || errno == EEXIST;
}

bool directory_try_lock(int fd)
{
	struct stat status;

	return !flock(fd, LOCK_EX | LOCK_NB) && !fstat(fd, &status) && status.st_nlink;
}

/* Returns whether it removed any entry. It holds no descriptor while it goes down. */
static bool remove_some(int root, char *path) /* NOLINT(misc-no-recursion): as deep as the tree */
{
	_Alignas(struct dirent64) char entries[2048];
	int fd = os_open(root, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	ssize_t size = fd < 0 ? 0 : getdents64(fd, entries, sizeof(entries));
	size_t length = strlen(path);
	bool has_removed = false;

	os_close(&fd);
	for (ssize_t at = 0; at < size;) {
		const struct dirent64 *entry = (const void *)(entries + at);
		const char *name = entry->d_name;

		at += entry->d_reclen;
		if (!strcmp(name, ".") || !strcmp(name, "..") ||
		    (size_t)snprintf(path + length, PATH_MAX - length, "/%s", name) >=
			    PATH_MAX - length)
			continue;

		bool is_gone = !unlinkat(root, path, 0);

		while (!is_gone && remove_some(root, path))
			is_gone = !unlinkat(root, path, AT_REMOVEDIR);
		has_removed |= is_gone || !unlinkat(root, path, AT_REMOVEDIR);
	}
	path[length] = '\0';
	return has_removed;
}

void directory_empty(int fd)
{
	char path[PATH_MAX] = ".";

	while (remove_some(fd, path))
		continue;
}

void directory_remove(int fd, const char *path)
{
	struct stat status;

	directory_empty(fd);
	/* If someone has removed it already, the path may be another manager's by now. */
	if (!fstat(fd, &status) && status.st_nlink)
		rmdir(path);
}
