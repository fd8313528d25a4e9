/*
 * Nothing can be added to sysfs. So a directory that lacks one of our entries is covered by a
 * tmpfs, in which its own entries are bound again.
 */
#include "tools/cli/sysfs_mount.h"

#include "tools/cli/report.h"
#include "tools/cli/sandbox.h"
#include "util/os.h"

#include <dirent.h>
#include <sys/mount.h>
#include <sys/stat.h>

struct path {
	char text[PATH_MAX];
};

static struct path path_in(const char *directory, const char *name)
{
	struct path path;

	if (snprintf(path.text, sizeof(path.text), "%s/%s", directory, name) >= PATH_MAX)
		path.text[0] = 0;
	return path;
}

static const struct dirent *next_entry(DIR *entries)
{
	const struct dirent *entry;

	while ((entry = readdir(entries)) && entry->d_name[0] == '.')
		continue;
	return entry;
}

static int copy_entry(const char *from, const char *to, const struct dirent *entry)
{
	struct path source = path_in(from, entry->d_name), target = path_in(to, entry->d_name),
		    link = { "" };

	if (entry->d_type == DT_LNK)
		return readlink(source.text, link.text, sizeof(link.text) - 1) < 0 ||
				       symlink(link.text, target.text)
			       ? -errno
			       : 0;
	if (entry->d_type == DT_DIR ? mkdir(target.text, 0755) : mknod(target.text, S_IFREG, 0))
		return -errno;
	return sandbox_bind(source.text, target.text);
}

static int cover(const char *directory)
{
	DIR *entries = opendir(directory);
	char covered[32];

	if (!entries)
		return -errno;
	snprintf(covered, sizeof(covered), "/proc/self/fd/%d", dirfd(entries));

	int ret = mount("sysfs", directory, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=755")
			  ? -errno
			  : 0;

	for (const struct dirent *entry; !ret && (entry = next_entry(entries));)
		ret = copy_entry(covered, directory, entry);
	closedir(entries);
	return ret;
}

/* The host's own RDMA classes are hidden, as the library hides them. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static int merge(const char *tree, const char *directory)
{
	DIR *entries = opendir(tree);
	bool is_covered = false;
	int ret = 0;

	if (!entries)
		return -errno;
	for (const struct dirent *entry; !ret && (entry = next_entry(entries));) {
		struct path ours = path_in(tree, entry->d_name),
			    real = path_in(directory, entry->d_name);
		struct stat status;

		if (lstat(real.text, &status)) {
			ret = (is_covered ? 0 : cover(directory))
				      ?: copy_entry(tree, directory, entry);
			is_covered = true;
		} else if (S_ISDIR(status.st_mode)) {
			ret = !strncmp(entry->d_name, "infiniband", strlen("infiniband"))
				      ? sandbox_bind(ours.text, real.text)
				      : merge(ours.text, real.text);
		}
	}
	closedir(entries);
	return ret;
}

bool sysfs_mount(const struct attachment *attachment, uint32_t node, const char *directory,
		 enum model model)
{
	int ret = control_call(attachment->socket,
			       CONTROL_REQUEST(CONTROL_MOUNT, .tree = { node, model }), NULL, NULL)
			  ?: merge(path_in(path_in(directory, models[model].tree).text, "sys").text,
				   "/sys");

	return !ret || fail(false, "cannot mount the adapters in /sys: %s", strerror(-ret));
}
