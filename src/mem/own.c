#include "mem/own.h"

#include "util/os.h"

/* About what one batch of packets brings. */
#define MAX_AHEAD (128 * KIB)

static THREAD_LOCAL struct {
	uint64_t start, end;
	bool writable;
} trusted;

void own_start(struct session *session, struct peer *view)
{
	view->session = session;
	view->arena = &session->arena;
	view->id = session->id;
	view->member = session->member;
	view->presence = session->member->presence;
	session->own_view = view;
}

void own_distrust(void)
{
	trusted.end = 0;
}

/* Before Linux 5.14 only the mapping can be asked about, and not its protection. */
bool own_populate(uint64_t start, uint64_t end, bool write)
{
	static _Atomic int can_populate; /* 0 until known */

	if (!can_populate)
		can_populate = os_advise(align_down((uintptr_t)&can_populate, os_page_size()), 1,
					 MADV_POPULATE_READ)
				       ? -1
				       : 1;
	start = align_down(start, os_page_size());
	return can_populate > 0 ? !os_advise(start, end - start,
					     write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
				: !sys_call(SYS_msync, start, end - start, MS_ASYNC);
}

static bool ask_kernel(uint64_t start, uint64_t end, bool write)
{
	if (!own_populate(start, end, write))
		return false;
	trusted.start = align_down(start, os_page_size());
	trusted.end = align_up(end, os_page_size());
	trusted.writable = write;
	return true;
}

char *own_locate(const struct visit *visit, struct span span, uint32_t ahead, bool write)
{
	char *mapped = reach_mapped(visit, visit->session->own_view, span);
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

	return to && !reach_write_mapped(visit, to, from, span);
}

/* Like an adapter, /proc/self/mem ignores protection. */
static bool copy_by_force(struct span span, char *buffer, bool write)
{
	SCOPED(os_close) int fd = os_open(AT_FDCWD, "/proc/thread-self/mem", O_RDWR);
	long count =
		sys_call(write ? SYS_pwrite64 : SYS_pread64, fd, buffer, span.length, span.address);

	return count == span.length;
}

bool own_copy(struct span span, char *buffer, bool write)
{
	uint32_t tail = reach_tail_bytes(span), body = span.length - tail;
	char *memory = to_pointer(span.address);

	if (!own_populate(span.address, span.address + span.length, write))
		return span.extent != EXTENT_UNPINNED && copy_by_force(span, buffer, write);
	if (!write) {
		memcpy(buffer, memory, span.length);
		return true;
	}
	memcpy(memory, buffer, body);
	atomic_thread_fence(memory_order_release);
	copy_small(memory + body, buffer + body, tail);
	return true;
}

bool own_atomic(struct span span, const struct atomic_request *request, uint64_t *original)
{
	*original = 0;
	if (!own_copy(span, (char *)original, false))
		return false;

	uint64_t value = atomic_result(request, *original);

	return value == *original || own_copy(span, (char *)&value, true);
}

bool own_is_second_mapping(const struct peer *view, uint64_t start)
{
	for (unsigned i = 0; i < view->mapping_end; i++)
		if (view->mappings[i].base == to_pointer(start))
			return true;
	return false;
}
