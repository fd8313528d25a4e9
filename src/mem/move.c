#include "mem/move.h"

#include "mem/attributes.h"
#include "mem/pages_session.h"
#include "util/mapping.h"
#include "util/os.h"

#include <sys/stat.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Pages exist twice during a move, so it goes in steps. */
#define STEP_PAGES 1024
#define PAGEMAP_PRESENT_OR_SWAPPED (3ULL << 62)

/*
 * Each run costs the program two of its 65,530 mappings, and before Linux 6.11 each registration
 * two more lines to read.
 */
#define MAX_RUNS_TO_ADD (vma_must_read_list() ? 1024U : 4096U)

struct range_set moved_pages;

static struct stat arena;
static uint64_t moved_bytes;
static _Atomic bool has_ever_moved;

uint64_t move_count_bytes(void)
{
	return moved_bytes;
}

void move_reset(void)
{
	moved_pages.count = 0;
	moved_bytes = 0;
	sys_call(SYS_fstat, pages_session->arena.fd, &arena);
}

bool move_has_arena(void)
{
	struct stat now = { 0 };

	sys_call(SYS_fstat, pages_session->arena.fd, &now);
	return now.st_ino == arena.st_ino && now.st_dev == arena.st_dev;
}

bool move_has_ever_moved(void)
{
	return has_ever_moved;
}

bool move_is_of_arena(const struct vma *vma)
{
	return vma->shared && vma->inode == arena.st_ino && vma->device == arena.st_dev &&
	       vma->offset >= ARENA_PAGES;
}

bool move_is_in_place(const struct vma *vma)
{
	return move_is_of_arena(vma) && vma->offset == ARENA_PAGES + vma->start;
}

enum page_verdict move_judge(const struct vma *vma, struct range part)
{
	if (move_is_in_place(vma))
		return PAGES_MOVED;
	if (vma->shared)
		return PAGES_NO_DESCRIPTOR;
	if (vma->protection != READ_WRITE)
		return PAGES_PROTECTION;
	/* A static buffer can begin in the last page of its program's data. */
	if (vma->inode && range_length(part) > os_page_size())
		return PAGES_FILE;
	if (procfs_after(vma->name, "[stack]"))
		return PAGES_STACK;
	if (procfs_after(vma->name, "[anon:"))
		return PAGES_ADVISED;
	return part.end <= ARENA_ADDRESS_END ? PAGES_MOVED : PAGES_LIMIT;
}

/* `call` is SYS_pread64 or SYS_pwrite64. */
static bool copy_with_arena(long call, uint64_t address, uint64_t length, uint64_t offset)
{
	for (uint64_t done = 0; done < length;) {
		long count = sys_call(call, pages_session->arena.fd, address + done, length - done,
				      offset + done);

		if (count <= 0)
			return false;
		done += (uint64_t)count;
	}
	return true;
}

static void punch(struct range range)
{
	os_punch(pages_session->arena.fd, ARENA_PAGES + range.start, range_length(range));
}

/* ---- In ---- */

static bool copy_touched_pages(int pagemap, struct range step)
{
	uint64_t entries[STEP_PAGES], page = os_page_size(), count = range_length(step) / page;
	long size = (long)(count * sizeof(*entries));
	bool is_known = sys_call(SYS_pread64, pagemap, entries, size,
				 step.start / page * sizeof(*entries)) == size;

	for (uint64_t first = 0, last; first < count; first = last + 1) {
		uint64_t address = step.start + first * page;

		/* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): pread fills it */
		for (last = first;
		     last < count && (!is_known || entries[last] & PAGEMAP_PRESENT_OR_SWAPPED);)
			last++;
		/* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		if (!copy_with_arena(SYS_pwrite64, address, (last - first) * page,
				     ARENA_PAGES + address))
			return false;
	}
	return true;
}

/* The new mapping is made aside, so that the old one is whole until it is replaced. */
static bool move_step_in(int pagemap, struct range step, const struct attributes *attributes)
{
	uint64_t length = range_length(step);
	uint64_t aside = (uintptr_t)mapping_create_unlocked(pages_session->arena.fd,
							    ARENA_PAGES + step.start, length,
							    attributes_map_flags(attributes));

	if (!aside)
		return false;
	attributes_drop_policy((struct range){ aside, aside + length });
	attributes_apply(attributes, (struct range){ aside, aside + length });
	if (!copy_touched_pages(pagemap, step) ||
	    sys_call(SYS_mremap, aside, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, step.start) <
		    0) {
		sys_call(SYS_munmap, aside, length);
		punch(step);
		return false;
	}
	range_set_add(&moved_pages, step);
	moved_bytes += length;
	has_ever_moved = true;
	attributes_apply_lock(attributes, step);
	return true;
}

/* A page need not start in the block of the heap that was registered. */
__attribute__((no_sanitize("address"))) static void touch_page(uint64_t address)
{
	os_advise(address, os_page_size(), MADV_POPULATE_WRITE);
	(void)*(volatile char *)to_pointer(address);
}

static enum page_verdict move_part_in(struct range part)
{
	uint64_t step_bytes = STEP_PAGES * os_page_size();
	struct attributes attributes;

	if (!range_is_empty(range_set_first(&moved_pages, part)))
		return PAGES_LIMIT;
	/*
	 * The two sides of a mapping can merge again only if it was in use before the cut. This
	 * also brings in the one page that may be a file's.
	 */
	touch_page(part.start);
	if (!attributes_read(part.start, false, &attributes))
		return PAGES_ADVISED;

	int pagemap = (int)sys_call(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap",
				    O_RDONLY | O_CLOEXEC);

	punch(part);
	while (!range_is_empty(part)) {
		uint64_t end = min_u64(part.end, align_down(part.start, step_bytes) + step_bytes);

		if (!move_step_in(pagemap, (struct range){ part.start, end }, &attributes))
			break;
		part.start = end;
	}
	sys_call(SYS_close, pagemap);
	return range_is_empty(part) ? PAGES_MOVED : PAGES_LIMIT;
}

bool move_has_room(struct range range)
{
	struct range wider = { range.start - 1, range.end + 1 };

	return moved_pages.count < MAX_RUNS_TO_ADD ||
	       !range_is_empty(range_set_first(&moved_pages, wider));
}

enum page_verdict move_in(struct range range)
{
	enum page_verdict verdict = move_has_room(range) ? PAGES_MOVED : PAGES_LIMIT;

	/* Each step changes the list of mappings, so it is read anew. */
	for (struct vma vma; verdict == PAGES_MOVED && !range_is_empty(range);
	     range.start = vma.end) {
		if (vma_find(range, &vma) || vma.start > range.start)
			return PAGES_UNKNOWN;

		struct range part = range_common(range, vma_range(&vma));

		verdict = move_judge(&vma, part);
		if (verdict == PAGES_MOVED && !vma.shared)
			verdict = move_part_in(part);
	}
	return verdict;
}

/* ---- Out ---- */

/* The first run of `offsets` that is not a hole in the arena. */
static struct range first_data(struct range offsets)
{
	long data = sys_call(SYS_lseek, pages_session->arena.fd, offsets.start, SEEK_DATA);

	if (data < 0)
		return data == -ENXIO ? (struct range){ 0 } : offsets;
	if ((uint64_t)data >= offsets.end)
		return (struct range){ 0 };

	long hole = sys_call(SYS_lseek, pages_session->arena.fd, data, SEEK_HOLE);

	return (struct range){ (uint64_t)data, min_u64((uint64_t)hole, offsets.end) };
}

/* With `release`, each step's pages leave the arena as soon as they are copied. */
static void read_data(struct range offsets, uint64_t to, bool release)
{
	uint64_t step_bytes = STEP_PAGES * os_page_size(), delta = to - offsets.start;

	for (struct range data; !range_is_empty(data = first_data(offsets));
	     offsets.start = data.end) {
		for (uint64_t at = data.start; at < data.end; at += step_bytes) {
			uint64_t length = min_u64(data.end - at, step_bytes);

			os_advise(at + delta, length, MADV_POPULATE_WRITE);
			copy_with_arena(SYS_pread64, at + delta, length, at);
			if (release)
				os_punch(pages_session->arena.fd, at, length);
		}
	}
}

/* A new mapping, unlike one that mremap brings, merges with those that it was cut from. */
static bool map_anew(struct range range, const struct attributes *attributes)
{
	if (sys_call(SYS_mmap, range.start, range_length(range), READ_WRITE,
		     ANONYMOUS | MAP_FIXED | attributes_map_flags(attributes), -1, 0) < 0)
		return false;
	attributes_apply(attributes, range);
	attributes_apply_lock(attributes, range);
	return true;
}

static void forget(struct range range)
{
	if (range_set_remove(&moved_pages, range))
		moved_bytes -= range_length(range);
}

static void move_part_out(struct range part, int protection)
{
	struct attributes attributes;

	if (!attributes_read(part.start, true, &attributes) || !map_anew(part, &attributes))
		return;
	read_data((struct range){ ARENA_PAGES + part.start, ARENA_PAGES + part.end }, part.start,
		  true);
	if (protection != READ_WRITE)
		sys_call(SYS_mprotect, part.start, range_length(part), protection);
	forget(part);
}

void move_out(struct range range)
{
	range_set_for_each(run, &moved_pages, range)
	{
		struct vma vma;

		for (struct range rest = run; !vma_find(rest, &vma); rest.start = vma.end)
			if (move_is_in_place(&vma))
				move_part_out(range_common(rest, vma_range(&vma)), vma.protection);
	}
}

void move_zero(struct range range)
{
	if (move_has_arena())
		punch(range);
}

void move_free(struct range range)
{
	move_zero(range);
	forget(range);
}

void move_copy_out(const struct vma *vma, uint64_t to)
{
	uint64_t length = vma->end - vma->start;

	if (move_has_arena())
		read_data((struct range){ vma->offset, vma->offset + length }, to, false);
	else if (vma->protection & PROT_READ)
		mapping_copy(vma->start, to, length);
}

static bool is_in_anonymous_parts(struct range range)
{
	struct vma_reader reader;
	struct vma vma;
	uint64_t at = range.start, parts = 0;

	if (vma_open(&reader, VMA_FEW))
		return false;
	for (; vma_next(&reader, range, &vma) && vma.start <= at && !vma.shared && !vma.inode &&
	       vma.protection == READ_WRITE;
	     parts++)
		at = vma.end;
	vma_close(&reader);
	return at >= range.end && parts > 1;
}

bool move_rejoin(struct range range)
{
	uint64_t length = range_length(range);
	struct attributes attributes;
	void *copy =
		is_in_anonymous_parts(range) && attributes_read(range.start, false, &attributes)
			? mapping_create_scratch(length)
			: NULL;

	if (!copy)
		return false;
	mapping_copy(range.start, (uintptr_t)copy, length);

	bool is_one = map_anew(range, &attributes);

	if (is_one)
		mapping_copy((uintptr_t)copy, range.start, length);
	mapping_destroy_scratch(copy, length);
	return is_one;
}
