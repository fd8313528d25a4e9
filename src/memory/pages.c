#include "memory/pages.h"

#include "base/os.h"
#include "memory/extent.h"
#include "memory/hazards.h"
#include "memory/move.h"
#include "memory/own.h"
#include "memory/shared_file.h"
#include "shm/explain.h"
#include "shm/session.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>


/* Peers touch a region to fill a receive, which needs local write access, or by its rkey. */
#define TOUCHED_BY_PEERS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)

/* A part of the range that is all of one kind. */
struct piece {
	uint64_t start, end;
	enum page_verdict verdict; /* PAGES_MOVED and PAGES_SHARED_FILE say that it could be */
	struct extent *extent;	   /* if it has one already */
	struct vma vma;
};

/*
 * Moving pages there and back costs more than it saves for a buffer that is registered for one
 * transfer. So a range that has just been registered briefly is left in place the next time.
 * Leaving it moved would be quicker still, but could not be hidden from the program.
 */
#define FLEETING_RANGES 256
#define FLEETING_NS (20 * NS_PER_MS)
#define FLEETING_NS_FOR_EACH_KIB 1000
#define REMEMBERED_NS NS_PER_S

static struct fleeting {
	uint64_t start, end, until_ns;
} fleeting[FLEETING_RANGES];

static struct fleeting *fleeting_place(const struct pages_claim *claim)
{
	return &fleeting[(claim->start ^ claim->end << 7) * 0x9e3779b97f4a7c15ULL >> 56];
}

static bool is_fleeting(const struct pages_claim *claim)
{
	const struct fleeting *last = fleeting_place(claim);

	return last->start == claim->start && last->end == claim->end &&
	       os_now_ns() < last->until_ns;
}

static void note_lifetime(const struct pages_claim *claim)
{
	uint64_t now_ns = os_now_ns();
	uint64_t brief_ns =
		FLEETING_NS + (claim->end - claim->start) / KIB * FLEETING_NS_FOR_EACH_KIB;

	*fleeting_place(claim) = (struct fleeting){ claim->start, claim->end,
						    now_ns - claim->since_ns < brief_ns
							    ? now_ns + brief_ns + REMEMBERED_NS
							    : 0 };
}

static bool is_mappable(enum page_verdict verdict)
{
	return verdict == PAGES_MOVED || verdict == PAGES_SHARED_FILE;
}

static bool holds(uint64_t start, uint64_t end, const void *pointer)
{
	return start <= (uintptr_t)pointer && (uintptr_t)pointer < end;
}

static enum page_verdict judge(const struct piece *piece)
{
	const struct vma *vma = &piece->vma;

	if (vma->protection != READ_WRITE)
		return PAGES_PROTECTION;
	if (vma->shared)
		return move_is_arena(vma) ? PAGES_NO_DESCRIPTOR : PAGES_SHARED_FILE;
	if (vma->inode && !move_is_arena(vma))
		return PAGES_FILE;
	/* The kernel writes to a thread's control block whenever it schedules the thread. */
	if (!strcmp(vma->name, "[stack]") ||
	    holds(vma->start, vma->end, __builtin_frame_address(0)) ||
	    holds(piece->start, piece->end, __builtin_thread_pointer()) ||
	    holds(piece->start, piece->end, &errno))
		return PAGES_STACK;
	return piece->start < piece->end ? PAGES_MOVED : PAGES_PARTIAL;
}

static void describe(struct piece *piece, uint64_t start, uint64_t end)
{
	piece->start = max_u64(start, piece->vma.start);
	piece->end = min_u64(end, piece->vma.end);
	piece->extent =
		piece->vma.shared ? extent_behind(&piece->vma, piece->start, piece->end) : NULL;
	if (piece->extent) {
		piece->verdict = piece->extent->in_arena ? PAGES_MOVED : PAGES_SHARED_FILE;
		return;
	}
	if (!piece->vma.shared) {
		piece->start = align_up(piece->start, os_page_size());
		piece->end = max_u64(piece->start, align_down(piece->end, os_page_size()));
	}
	piece->verdict = judge(piece);
}

static bool is_new_move(const struct piece *piece)
{
	return piece->verdict == PAGES_MOVED && !piece->extent;
}

static bool is_better(const struct piece *piece, const struct piece *best)
{
	if (is_mappable(piece->verdict) != is_mappable(best->verdict))
		return is_mappable(piece->verdict);
	return piece->end - piece->start >= best->end - best->start;
}

/* A hole in a file on a full file system would be a SIGBUS later. Linux's own memory has no size.
 */
static bool has_pages(const struct vma *vma, uint64_t start, uint64_t end, int protection)
{
	static const char *const unlimited[] = { "/memfd:", "/dev/zero", "/SYSV", "[anon" };

	for (size_t i = 0; i < ARRAY_SIZE(unlimited) && vma->shared; i++)
		if (!strncmp(vma->name, unlimited[i], strlen(unlimited[i])))
			return true;
	return !vma->shared || own_fault_in(start, min_u64(end, vma->end), protection & PROT_WRITE);
}

/* Walks the range as pinning it would, and picks the piece that peers are to map. */
static int survey(uint64_t start, uint64_t end, int protection, struct piece *best)
{
	struct piece piece, previous = { .verdict = PAGES_UNKNOWN };
	struct vma_reader reader;
	uint64_t at = start;

	*best = previous;
	if (vma_open(&reader, false)) {
		at = align_down(start, os_page_size());
		return os_advise(at, end - at, MADV_NORMAL)
			       ? refuse(-EFAULT, "a part of the memory is not mapped")
			       : 0;
	}
	while (at < end && vma_next(&reader, at, &piece.vma) && piece.vma.start <= at &&
	       (piece.vma.protection & protection) == protection) {
		if (!has_pages(&piece.vma, at, end, protection)) {
			vma_close(&reader);
			return refuse(-EFAULT, "%s is too short, or its file system is full",
				      piece.vma.name);
		}
		describe(&piece, start, end);
		if (is_new_move(&piece) && is_new_move(&previous) && previous.end == piece.start)
			piece.start = previous.start;
		if (is_better(&piece, best))
			*best = piece;
		previous = piece;
		at = piece.vma.end;
	}
	vma_close(&reader);
	if (at < end)
		return refuse(-EFAULT, "address %#" PRIx64 " is not mapped %s", at,
			      protection & PROT_WRITE ? "writable" : "readable");
	return 0;
}

static enum page_verdict make_extent(struct piece *piece)
{
	if (!extent_slot_is_free())
		return PAGES_LIMIT;
	if (piece->verdict == PAGES_SHARED_FILE) {
		int fd = shared_file_find(&piece->vma, piece->start, piece->end);

		if (fd < 0)
			return fd == -ENOENT ? PAGES_NO_DESCRIPTOR : PAGES_FILE;
		piece->extent = extent_create_shared(&piece->vma, fd);
		os_close(&fd);
		return piece->extent ? PAGES_SHARED_FILE : PAGES_NO_DESCRIPTOR;
	}

	enum page_verdict verdict = hazards_check(piece->start, piece->end);

	if (verdict != PAGES_MOVED)
		return verdict;
	piece->extent = extent_create_moved(piece->start, piece->end);
	return piece->extent ? PAGES_MOVED : PAGES_LIMIT;
}

static void claim_piece(struct pages_claim *claim, struct piece *piece, uint32_t access)
{
	if (!(access & TOUCHED_BY_PEERS)) {
		claim->verdict = PAGES_LOCAL_ONLY;
		return;
	}
	if (session.fabric->settings.memory_mode == MEMORY_COPY) {
		claim->verdict = PAGES_COPY_MODE;
		return;
	}
	claim->verdict = is_new_move(piece) && is_fleeting(claim) ? PAGES_FLEETING : piece->verdict;
	if (is_mappable(claim->verdict) && !piece->extent) {
		claim->verdict = make_extent(piece);
		claim->made_extent = piece->extent;
	}
	if (piece->extent) {
		claim->extent = piece->extent->id;
		list_append(&piece->extent->claims, &claim->node);
	}
}

int pages_claim(struct pages_claim *claim, uint64_t start, uint64_t length, uint32_t access)
{
	int protection = access & IBV_ACCESS_LOCAL_WRITE ? READ_WRITE : PROT_READ;
	struct piece best;

	*claim = (struct pages_claim){ .start = start,
				       .end = start + length,
				       .verdict = PAGES_PARTIAL };
	list_init(&claim->node);
	if (access & IBV_ACCESS_ON_DEMAND)
		claim->verdict = PAGES_ON_DEMAND;
	if (!length || access & IBV_ACCESS_ON_DEMAND)
		return 0;

	extent_lock();

	int ret = survey(start, start + length, protection, &best);

	if (!ret)
		claim_piece(claim, &best, access);
	extent_unlock();
	claim->since_ns = os_now_ns();
	return ret;
}

void pages_release(struct pages_claim *claim)
{
	if (claim->verdict == PAGES_FLEETING ||
	    (claim->verdict == PAGES_MOVED && claim->made_extent))
		note_lifetime(claim);
	if (!claim->extent)
		return;
	extent_lock();

	struct extent *extent = extent_get(claim->extent);

	list_remove(&claim->node);
	/* Other claims lie within the first, so only its release can free pages at the ends. */
	if (extent && (list_empty(&extent->claims) || (claim->made_extent && extent->in_arena))) {
		uint64_t start = extent->end, end = extent->start;

		list_for_each(struct pages_claim, other, &extent->claims, node) {
			start = min_u64(start, align_down(other->start, os_page_size()));
			end = max_u64(end, align_up(other->end, os_page_size()));
		}
		extent_shrink(extent, max_u64(start, extent->start), min_u64(end, extent->end),
			      hazards_single_threaded());
	}
	extent_unlock();
}

bool pages_any_moved(uint64_t start, uint64_t end)
{
	return extent_any_moved_in(start, end);
}

void pages_give_back(uint64_t start, uint64_t end, bool exclusive)
{
	extent_lock();
	for (struct extent *extent = NULL; (extent = extent_next(extent));)
		if (extent->in_arena && start < extent->end && end > extent->start)
			extent_shrink(extent, 0, 0, exclusive && hazards_single_threaded());
	extent_unlock();
}

bool pages_rejoin(uint64_t start, uint64_t end)
{
	struct vma whole = { .start = start, .end = end, .protection = READ_WRITE }, vma;
	struct vma_reader reader;
	uint64_t at = start;
	bool is_whole = true;

	if (!extent_ever_moved() || start % os_page_size() || start >= end ||
	    vma_open(&reader, false))
		return false;
	while (at < end && vma_next(&reader, at, &vma) && vma.start <= at && !vma.shared &&
	       vma.protection == READ_WRITE && (!vma.inode || move_is_arena(&vma))) {
		is_whole &= !vma.inode && vma.end >= end;
		at = vma.end;
	}
	vma_close(&reader);
	if (at < end || is_whole)
		return false;
	move_make_anonymous(&whole);
	return true;
}

void pages_withdraw_file(int fd, off_t length)
{
	struct stat file;

	if (!extent_any() || fstat(fd, &file) || length >= file.st_size)
		return;
	extent_lock();
	for (struct extent *extent = NULL; (extent = extent_next(extent));)
		if (!extent->in_arena && extent->device == file.st_dev &&
		    extent->inode == file.st_ino)
			extent_shrink(extent, 0, 0, false);
	extent_unlock();
}
