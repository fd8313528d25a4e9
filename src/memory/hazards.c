#include "memory/hazards.h"

#include "base/os.h"
#include "base/vma.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define OWN_THREADS 1
#define ADVISED_RANGES 64

static struct {
	_Atomic uint64_t start, end;
} advised[ADVISED_RANGES];
static _Atomic uint32_t advised_count;

void hazards_note_advice(uint64_t start, uint64_t end)
{
	for (uint32_t i = 0; i < advised_count && i < ADVISED_RANGES; i++)
		if (advised[i].start <= start && end <= advised[i].end)
			return;

	uint32_t place = advised_count++;

	if (place < ADVISED_RANGES) {
		advised[place].start = start;
		advised[place].end = end;
	} else {
		advised_count = ADVISED_RANGES + 1;
	}
}

/* With more ranges than are remembered, any page may be in one. */
static bool was_advised(uint64_t start, uint64_t end)
{
	uint32_t count = advised_count;

	for (uint32_t i = 0; i < count && i < ADVISED_RANGES; i++)
		if (start < advised[i].end && end > advised[i].start)
			return true;
	return count > ADVISED_RANGES;
}

bool hazards_single_threaded(void)
{
	struct stat tasks;

	/* The directory has a link for each thread, beside its own two. */
	return !stat("/proc/self/task", &tasks) && tasks.st_nlink == 2 + 1 + OWN_THREADS;
}

static bool has_locked_or_pinned_pages(void)
{
	static const char *const fields[] = { "\nVmLck:", "\nVmPin:" };
	char status[8192];

	if (os_read_text(AT_FDCWD, "/proc/self/status", status, sizeof(status)) < 0)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		const char *line = strstr(status, fields[i]);

		if (line && strtoull(line + strlen(fields[i]), NULL, 10))
			return true;
	}
	return false;
}

/* With a ring for asynchronous I/O, the kernel can write to a page at any moment. */
static bool has_io_ring(void)
{
	struct vma_reader reader;
	struct vma vma;
	bool found = false;

	if (vma_open(&reader, true))
		return true;
	for (uint64_t at = 0; !found && vma_next(&reader, at, &vma); at = vma.end)
		found = vma.shared &&
			(strstr(vma.name, "[io_uring]") || strstr(vma.name, "/[aio]"));
	vma_close(&reader);
	return found;
}

enum page_verdict hazards_check(uint64_t start, uint64_t end)
{
	if (was_advised(start, end))
		return PAGES_ADVISED;
	if (!hazards_single_threaded())
		return PAGES_THREADS;
	if (has_locked_or_pinned_pages() || has_io_ring())
		return PAGES_KERNEL_USE;
	return PAGES_MOVED;
}
