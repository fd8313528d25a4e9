#include "memory/own.h"

#include "base/os.h"
#include "shm/session.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* About what one batch of packets brings. */
#define MAX_AHEAD (128 * KIB)

/* This process, as another would see it. */
static struct peer *view;

static THREAD_LOCAL struct {
	uint64_t start, end;
	bool writable;
} trusted;

int own_start(void)
{
	if (view)
		return 0;
	view = calloc(1, sizeof(*view));
	if (!view)
		return -ENOMEM;
	view->arena = &session.arena;
	view->id = session.id;
	view->memory_fd = os_open(AT_FDCWD, "/proc/self/mem", O_RDWR);
	return 0;
}

void own_distrust(void)
{
	trusted.end = 0;
}

/* Before Linux 5.14 only the mapping can be asked about, and not its protection. */
bool own_fault_in(uint64_t start, uint64_t end, bool write)
{
	static _Atomic int can_populate; /* 0 until known */

	if (!can_populate)
		can_populate =
			os_advise((uintptr_t)session.arena.header, 1, MADV_POPULATE_READ) ? -1 : 1;
	start = align_down(start, os_page_size());
	return can_populate > 0 ? !os_advise(start, end - start,
					     write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
				: !syscall(SYS_msync, start, end - start, MS_ASYNC);
}

static bool ask_kernel(uint64_t start, uint64_t end, bool write)
{
	if (!own_fault_in(start, end, write))
		return false;
	trusted.start = align_down(start, os_page_size());
	trusted.end = align_up(end, os_page_size());
	trusted.writable = write;
	return true;
}

char *own_locate(const struct visit *visit, struct span span, uint32_t ahead, bool write)
{
	char *mapped = reach_mapped(visit, view, span);
	uint64_t end = span.address + span.length;

	if (mapped)
		return mapped;
	if ((span.address >= trusted.start && end <= trusted.end && trusted.writable >= write) ||
	    (ahead && ask_kernel(span.address, end + min_u64(ahead, MAX_AHEAD), write)) ||
	    ask_kernel(span.address, end, write))
		return to_pointer(span.address);
	return NULL;
}

bool own_write(const struct visit *visit, struct span span, uint32_t ahead, const void *from)
{
	char *to = own_locate(visit, span, ahead, true);

	if (likely(to))
		return !reach_write_mapped(visit, to, from, span);
	/* Like an adapter, this way goes on working after the program's mprotect. */
	return span.extent != EXTENT_UNPINNED && syscall(SYS_pwrite64, view->memory_fd, from,
							 span.length, span.address) == span.length;
}

bool own_is_second_mapping(uint64_t start)
{
	for (unsigned i = 0; view && i < MAX_EXTENTS; i++)
		if (view->mappings[i].base == to_pointer(start))
			return true;
	return false;
}

void own_unmap_withdrawn(void)
{
	if (view)
		peer_unmap_withdrawn(view);
}

void own_forget(void)
{
	if (view)
		os_close(&view->memory_fd);
	view = NULL;
}
