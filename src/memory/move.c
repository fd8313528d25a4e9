#include "memory/move.h"

#include "base/os.h"
#include "shm/session.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Pages exist twice during a move, so it goes in steps. */
#define STEP_PAGES 2048
#define PAGEMAP_PRESENT_OR_SWAPPED (3ULL << 62)

static bool map_over(uint64_t start, uint64_t length, int flags, uint64_t offset)
{
	bool anonymous = flags & MAP_ANONYMOUS;

	return syscall(SYS_mmap, start, length, READ_WRITE, flags | MAP_FIXED,
		       anonymous ? -1 : session.arena.fd, anonymous ? 0 : offset) != -1;
}

void *move_map_scratch(uint64_t length)
{
	long address = syscall(SYS_mmap, 0, length, READ_WRITE, ANONYMOUS | MAP_NORESERVE, -1, 0);

	return address == -1 ? NULL : to_pointer((uint64_t)address);
}

void move_unmap_scratch(void *scratch, uint64_t length)
{
	syscall(SYS_munmap, scratch, length);
}

static void protect_as_before(const struct vma *vma)
{
	if (vma->protection != READ_WRITE)
		syscall(SYS_mprotect, vma->start, vma->end - vma->start, vma->protection);
}

/* `call` is SYS_pread64 or SYS_pwrite64. */
static bool copy_with_arena(long call, uint64_t address, uint64_t length, uint64_t offset)
{
	for (uint64_t done = 0; done < length;) {
		long count = syscall(call, session.arena.fd, address + done, length - done,
				     offset + done);

		if (count <= 0)
			return false;
		done += (uint64_t)count;
	}
	return true;
}

bool move_is_arena(const struct vma *vma)
{
	static const char name[] = "/memfd:" ARENA_FILE_NAME;

	return !strncmp(vma->name, name, sizeof(name) - 1);
}

static bool move_step_in(int pagemap, uint64_t start, uint64_t pages, uint64_t offset)
{
	uint64_t entries[STEP_PAGES], page = os_page_size();
	long size = (long)(pages * sizeof(entries[0]));

	if (syscall(SYS_pread64, pagemap, entries, size, start / page * sizeof(entries[0])) != size)
		for (uint64_t i = 0; i < pages; i++)
			entries[i] = PAGEMAP_PRESENT_OR_SWAPPED;

	for (uint64_t first = 0, last; first < pages; first = last + 1) {
		for (last = first; last < pages && entries[last] & PAGEMAP_PRESENT_OR_SWAPPED;)
			last++;
		if (!copy_with_arena(SYS_pwrite64, start + first * page, (last - first) * page,
				     offset + first * page))
			return false;
	}
	return map_over(start, pages * page, MAP_SHARED, offset);
}

uint64_t move_in(uint64_t start, uint64_t length, uint64_t offset)
{
	struct rlimit file_size;

	/* The program may have lowered it since, and writing past it would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &file_size) && file_size.rlim_cur < ARENA_SIZE)
		return 0;

	int pagemap = os_open(AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY);
	uint64_t page = os_page_size(), done = 0;

	/* The two sides can merge again only if the mapping was in use before the cut. */
	os_advise(start, page, MADV_POPULATE_WRITE);
	while (done < length) {
		uint64_t pages = min_u64((length - done) / page, STEP_PAGES);

		if (!move_step_in(pagemap, start + done, pages, offset + done)) {
			os_punch(session.arena.fd, offset + done, pages * page);
			break;
		}
		done += pages * page;
	}
	os_close(&pagemap);
	return done;
}

/* Finds the next run of the mapping that is not a hole, as offsets from its start. */
static bool next_data(const struct vma *vma, uint64_t *from, uint64_t *to)
{
	uint64_t length = vma->end - vma->start;

	if (*to >= length)
		return false;

	off_t data = lseek(session.arena.fd, (off_t)(vma->offset + *to), SEEK_DATA);

	if (data < 0 && errno != ENXIO) {
		*from = *to;
		*to = length;
		return true;
	}
	if (data < 0 || (uint64_t)data - vma->offset >= length)
		return false;

	off_t hole = lseek(session.arena.fd, data, SEEK_HOLE);

	*from = (uint64_t)data - vma->offset;
	*to = hole < 0 ? length : min_u64((uint64_t)hole - vma->offset, length);
	return true;
}

/* With `release`, each step's pages leave the arena as soon as they are copied. */
static void read_data(const struct vma *vma, uint64_t address, bool release)
{
	uint64_t step = STEP_PAGES * os_page_size();

	for (uint64_t from, to = 0; next_data(vma, &from, &to);) {
		for (; from < to; from += step) {
			uint64_t length = min_u64(to - from, step);

			os_advise(address + from, length, MADV_POPULATE_WRITE);
			copy_with_arena(SYS_pread64, address + from, length, vma->offset + from);
			if (release)
				os_punch(session.arena.fd, vma->offset + from, length);
		}
	}
}

bool move_out_alone(const struct vma *vma)
{
	/* A new mapping, unlike a moved one, merges with the neighbours that it was cut from. */
	if (!map_over(vma->start, vma->end - vma->start, ANONYMOUS, 0) &&
	    !map_over(vma->start, vma->end - vma->start, ANONYMOUS | MAP_NORESERVE, 0))
		return false;
	read_data(vma, vma->start, true);
	protect_as_before(vma);
	return true;
}

__attribute__((no_sanitize("address", "thread"))) static void break_sharing(uint64_t start,
									    uint64_t end)
{
	if (os_advise(start, end - start, MADV_POPULATE_WRITE) != -EINVAL)
		return;
	for (; start < end; start += os_page_size())
		__atomic_fetch_add((volatile char *)to_pointer(start), 0, __ATOMIC_RELAXED);
}

bool move_out_among_threads(const struct vma *vma)
{
	/* The private view shows the same pages at once, so no thread's write is lost. */
	if (!map_over(vma->start, vma->end - vma->start, MAP_PRIVATE | MAP_NORESERVE, vma->offset))
		return false;
	for (uint64_t from, to = 0; next_data(vma, &from, &to);) {
		break_sharing(vma->start + from, vma->start + to);
		os_punch(session.arena.fd, vma->offset + from, to - from);
	}
	protect_as_before(vma);
	return true;
}

__attribute__((no_sanitize("address", "thread"))) static void
copy_used_words(uint64_t to, uint64_t from, uint64_t length)
{
	volatile uint64_t *target = to_pointer(to);
	const volatile uint64_t *source = to_pointer(from);

	for (uint64_t i = 0; i < length / sizeof(*source); i++)
		if (source[i])
			target[i] = source[i];
}

void move_make_anonymous(const struct vma *vma)
{
	uint64_t length = vma->end - vma->start;
	void *copy = vma->protection & PROT_READ ? move_map_scratch(length) : NULL;

	if (!copy)
		return;
	copy_used_words((uintptr_t)copy, vma->start, length);
	if (map_over(vma->start, length, ANONYMOUS, 0)) {
		copy_used_words(vma->start, (uintptr_t)copy, length);
		protect_as_before(vma);
	}
	move_unmap_scratch(copy, length);
}

void *move_snapshot(const struct vma *vma)
{
	void *snapshot = move_map_scratch(vma->end - vma->start);

	if (snapshot)
		read_data(vma, (uintptr_t)snapshot, false);
	return snapshot;
}

void move_restore_snapshot(const struct vma *vma, void *snapshot)
{
	uint64_t length = vma->end - vma->start;

	if (!snapshot || syscall(SYS_mremap, snapshot, length, length,
				 MREMAP_MAYMOVE | MREMAP_FIXED, vma->start) == -1)
		if (map_over(vma->start, length, MAP_PRIVATE | MAP_NORESERVE, vma->offset))
			for (uint64_t from, to = 0; next_data(vma, &from, &to);)
				break_sharing(vma->start + from, vma->start + to);
	protect_as_before(vma);
}
