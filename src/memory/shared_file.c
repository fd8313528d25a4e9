#include "memory/shared_file.h"

#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* O_PATH, because closing any other kind of descriptor drops the program's record locks. */
static int open_if_same(int directory, const char *path, const struct vma *vma)
{
	struct stat file;
	int fd = os_open(directory, path, O_PATH);

	if (fd >= 0 && (fstat(fd, &file) || !S_ISREG(file.st_mode) || file.st_dev != vma->device ||
			file.st_ino != vma->inode))
		os_close(&fd);
	return fd;
}

static int find_among_descriptors(const struct vma *vma)
{
	int directory = os_open(AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY);
	_Alignas(struct dirent64) char entries[4096];
	int fd = -1;

	for (ssize_t size;
	     fd < 0 && (size = getdents64(directory, entries, sizeof(entries))) > 0;) {
		for (ssize_t at = 0; fd < 0 && at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			fd = open_if_same(directory, entry->d_name, vma);
			at += entry->d_reclen;
		}
	}
	os_close(&directory);
	return fd;
}

static bool is_safe_to_map(int fd, const struct vma *vma, uint64_t start, uint64_t end)
{
	uint64_t first_page = align_down(start, os_page_size());
	struct statfs system;
	struct stat file;

	if (fstatfs(fd, &system) || fstat(fd, &file) ||
	    (uint64_t)file.st_size < vma->offset + (end - vma->start))
		return false;
	if (system.f_type != TMPFS_MAGIC && system.f_type != HUGETLBFS_MAGIC)
		return false;
	/* A hole in a file system with a size limit could be a SIGBUS in the peer. */
	return (system.f_type == TMPFS_MAGIC && !system.f_blocks) ||
	       !os_advise(first_page, end - first_page, MADV_POPULATE_WRITE);
}

int shared_file_find(const struct vma *vma, uint64_t start, uint64_t end)
{
	int fd = open_if_same(AT_FDCWD, vma->name, vma);

	if (fd < 0)
		fd = find_among_descriptors(vma);
	if (fd < 0)
		return -ENOENT;
	if (is_safe_to_map(fd, vma, start, end))
		return fd;
	os_close(&fd);
	return -ENOTSUP;
}
