#include "mem/survey.h"

#include "mem/move.h"
#include "mem/own.h"
#include "util/os.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* Linux backs these with a file that no process can name. */
static bool is_nameless(const struct vma *vma)
{
	static const char *const names[] = { "/dev/zero", "/SYSV", "/anon_hugepage", "[anon" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (procfs_after(vma->name, names[i]))
			return true;
	return !vma->inode;
}

static bool is_memfd(const struct vma *vma)
{
	return procfs_after(vma->name, "/memfd:");
}

/* Returns the program's descriptor of the memfd if it is sealed against shrinking, else -1. */
static int find_sealed(const struct vma *vma, struct range part)
{
	int directory = os_open(AT_FDCWD, "/proc/thread-self/fd", O_RDONLY | O_DIRECTORY), fd;
	struct procfs_list list;
	struct stat file;

	procfs_list_start(&list, directory);
	while ((fd = procfs_list_next(&list)) >= 0 &&
	       (fstat(fd, &file) || file.st_dev != vma->device || file.st_ino != vma->inode))
		continue;
	os_close(&directory);

	int seals = fd < 0 ? fd : fcntl(fd, F_GET_SEALS);

	return seals > 0 && seals & F_SEAL_SHRINK &&
			       align_up((uint64_t)file.st_size, os_page_size()) >=
				       vma->offset + (part.end - vma->start)
		       ? fd
		       : -1;
}

/* A hole in a file on a full file system, or in one of huge pages, would be a SIGBUS later. */
static bool has_pages(const struct vma *vma, int fd, struct range part, int protection)
{
	struct statfs system;

	if (!vma->shared || is_nameless(vma) ||
	    (is_memfd(vma) && (fd < 0 || fstatfs(fd, &system) || system.f_type == TMPFS_MAGIC)))
		return true;
	return own_populate(part.start, part.end, protection & PROT_WRITE);
}

static int survey_part(const struct vma *vma, struct range whole, int protection,
		       struct survey *survey)
{
	struct range part = range_common(whole, vma_range(vma));
	enum page_verdict verdict = move_judge(vma, part);

	if (move_is_in_place(vma))
		return 0;

	int fd = vma->shared && is_memfd(vma) ? find_sealed(vma, part) : -1;
	bool may_be_cut = verdict != PAGES_MOVED && fd < 0 && !is_nameless(vma);

	if (!has_pages(vma, fd, part, protection))
		return refuse(-EFAULT, "%s is too short, or its file system is full", vma->name);
	if (may_be_cut) {
		verdict = PAGES_FILE;
	} else if (fd >= 0 && vma->protection == READ_WRITE &&
		   range_length(part) == range_length(whole)) {
		verdict = PAGES_SHARED_FILE;
		survey->file = *vma;
		survey->file_fd = fd;
	}
	if (verdict != PAGES_MOVED)
		survey->verdict = verdict;
	survey->may_be_cut |= may_be_cut;
	survey->is_moved = false;
	return 0;
}

/* Takes off the start of `rest` what is mapped with that protection. `survey` may be NULL. */
static int walk(struct vma_reader *reader, struct range *rest, int protection,
		struct survey *survey)
{
	struct range whole = *rest;
	int ret = 0;

	for (struct vma vma; !ret && vma_next(reader, whole, &vma) && vma.start <= rest->start &&
			     (vma.protection & protection) == protection;
	     rest->start = vma.end)
		ret = survey ? survey_part(&vma, whole, protection, survey) : 0;
	vma_close(reader);
	return ret;
}

int survey_range(struct range range, int protection, struct survey *survey)
{
	struct vma_reader reader;

	survey->verdict = PAGES_MOVED;
	survey->is_moved = true;
	survey->may_be_cut = false;
	if (range_is_empty(range))
		return refuse(-EFAULT, "the last page of the address space is not mapped");
	if (vma_open(&reader, VMA_FEW)) {
		*survey = (struct survey){ PAGES_UNKNOWN, .may_be_cut = true };
		return sys_call(SYS_msync, range.start, range_length(range), MS_ASYNC)
			       ? refuse(-EFAULT, "a part of the memory is not mapped")
			       : 0;
	}

	int ret = walk(&reader, &range, protection, survey);

	if (!ret && !range_is_empty(range))
		return refuse(-EFAULT, "address %#" PRIx64 " is not mapped %s", range.start,
			      protection & PROT_WRITE ? "writable" : "readable");
	return ret;
}

bool survey_has_protection(struct range range, int protection)
{
	struct vma_reader reader;

	return !vma_open(&reader, VMA_FEW) && !walk(&reader, &range, protection, NULL) &&
	       range_is_empty(range);
}
