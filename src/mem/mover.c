#include "mem/mover.h"

#include "ipc/visit.h"
#include "mem/extent.h"
#include "mem/holds.h"
#include "mem/job.h"
#include "mem/move.h"
#include "mem/own.h"
#include "mem/pages_session.h"
#include "mem/stop.h"
#include "util/os.h"

/* A region that ends sooner than this has not made up for its move. */
#define BRIEF_NS (20 * NS_PER_MS)
#define BRIEF_NS_FOR_EACH_KIB 4000

#define RETRY_NS (2 * NS_PER_S)

/* Lets a cost take one part in `share` of the time, after a first `burst_ns`. */
struct budget {
	uint64_t share, burst_ns, paid_off_ns;
};

/* For the moves of brief regions, and for the part of any move that is not its copy. */
static struct budget waste = { 64, NS_PER_MS }, overhead = { 8, 20 * NS_PER_MS };

static struct list queue;
static uint64_t sweep_due_ns;
static bool was_held;

static void charge(struct budget *budget, uint64_t cost_ns)
{
	budget->paid_off_ns = max_u64(budget->paid_off_ns, os_now_ns()) + cost_ns * budget->share;
}

static bool is_spent(const struct budget *budget, uint64_t now_ns)
{
	return budget->paid_off_ns > now_ns + budget->burst_ns * budget->share;
}

static uint64_t brief_ns(const struct claim *claim)
{
	return BRIEF_NS + range_length(claim_range(claim)) / KIB * BRIEF_NS_FOR_EACH_KIB;
}

void mover_reset(void)
{
	list_init(&queue);
	sweep_due_ns = NEVER;
	waste.paid_off_ns = overhead.paid_off_ns = 0;
}

/* Keeps peers' system calls off a range. */
static void freeze(struct range range)
{
	store_release(&pages_session->arena.header->frozen_start, range.start);
	store_release(&pages_session->arena.header->frozen_end, range.end);
	visit_quiesce_from_anywhere(pages_session);
}

static void thaw(void)
{
	store_release(&pages_session->arena.header->frozen_end, 0);
}

/* Returns what kept the job from being done, or PAGES_MOVED. */
static enum page_verdict run(struct job *job, bool exclusive, bool needs_stop)
{
	struct range moving = job->sweep;
	uint64_t start_ns = os_now_ns();
	int ret = 0;

	list_for_each(struct claim, claim, &job->claims, queue_node)
		moving = range_hull(moving, claim_range(claim));
	/* The program may have lowered the limit since it joined. */
	if (!move_has_arena() || (!list_empty(&job->claims) && !os_may_write_up_to(ARENA_SIZE)))
		return PAGES_LIMIT;
	job->is_held = was_held && holds_may_exist(move_count_bytes());
	if (!job->is_held) {
		freeze(moving);
		if (needs_stop)
			ret = stop_and_call(job_run, job, moving, exclusive);
		else
			stop_nobody_and_call(job_run, job, moving);
		thaw();
	}
	was_held = job->is_held;
	charge(&overhead, os_now_ns() - start_ns - job->copy_ns);
	return ret == -EAGAIN ? PAGES_LATER
	       : ret	      ? PAGES_NO_STOP
	       : job->is_held ? PAGES_KERNEL_USE
			      : PAGES_MOVED;
}

static void enqueue(struct claim *claim, uint64_t due_ns)
{
	claims_set_way(claim, 0, PAGES_LATER);
	claim->due_ns = due_ns;
	list_append(&queue, &claim->queue_node);
	claims_wake_by(due_ns);
}

static void sweep_by(uint64_t due_ns)
{
	sweep_due_ns = min_u64(sweep_due_ns, due_ns);
	claims_wake_by(due_ns);
}

static void conclude(struct claim *claim, enum page_verdict verdict)
{
	struct range range = claim_range(claim);
	uint32_t extent = verdict == PAGES_MOVED ? extent_of_moved(range) : 0;

	if (verdict == PAGES_LATER) {
		enqueue(claim, os_now_ns() + RETRY_NS);
		return;
	}
	claims_set_way(claim, extent, extent || verdict != PAGES_MOVED ? verdict : PAGES_LIMIT);
	if (!extent && !range_is_empty(claims_first_unclaimed(range))) {
		claims_note_unclaimed(range);
		sweep_by(os_now_ns());
	}
}

/* Moves the job's claims in. With `sweeps`, it first moves out the pages that no claim has. */
static void perform(struct job *job, bool sweeps, bool exclusive)
{
	if (sweeps && !range_is_empty(claims_first_unclaimed(claims_unclaimed())))
		job->sweep = claims_unclaimed();

	bool has_work = !list_empty(&job->claims) || !range_is_empty(job->sweep);
	enum page_verdict obstacle = has_work ? run(job, exclusive, true) : PAGES_MOVED;

	if (sweeps) {
		sweep_due_ns = NEVER;
		claims_note_unclaimed((struct range){ 0 });
		if (obstacle == PAGES_LATER)
			sweep_by(os_now_ns() + RETRY_NS);
	}
	list_for_each(struct claim, claim, &job->claims, queue_node) {
		list_remove(&claim->queue_node);
		conclude(claim, obstacle == PAGES_MOVED ? claim->outcome : obstacle);
	}
}

void mover_add(struct claim *claim, bool is_moved)
{
	uint64_t now_ns = claim->since_ns = os_now_ns();
	struct job job;

	if (is_moved || !move_has_room(claim_range(claim))) {
		conclude(claim, is_moved ? PAGES_MOVED : PAGES_LIMIT);
	} else if (is_spent(&waste, now_ns) || is_spent(&overhead, now_ns)) {
		mover_add_later(claim);
	} else {
		job_init(&job);
		list_append(&job.claims, &claim->queue_node);
		perform(&job, false, true);
		claim->since_ns = os_now_ns();
		claim->move_ns = claim->since_ns - now_ns;
	}
}

void mover_add_later(struct claim *claim)
{
	enqueue(claim, os_now_ns() + brief_ns(claim));
}

void mover_note_end(const struct claim *claim)
{
	struct range range = claim_range(claim);
	bool has_pages = !range_is_empty(claims_first_unclaimed(range));
	struct job job;

	if (!has_pages && !claim->move_ns)
		return;

	uint64_t now_ns = os_now_ns();

	if (has_pages) {
		mover_find_unmapped(range, false);
		job_init(&job);
		if (is_spent(&overhead, now_ns))
			sweep_by(now_ns + BRIEF_NS);
		else
			perform(&job, true, true);
	}
	if (claim->move_ns && now_ns - claim->since_ns < brief_ns(claim))
		charge(&waste, claim->move_ns + os_now_ns() - now_ns);
}

uint64_t mover_serve(void)
{
	uint64_t now_ns = os_now_ns();
	struct job job;

	job_init(&job);
	list_for_each(struct claim, claim, &queue, queue_node) {
		if (claim->due_ns > now_ns)
			continue;
		list_remove(&claim->queue_node);
		list_append(&job.claims, &claim->queue_node);
	}
	perform(&job, sweep_due_ns <= now_ns, false);

	uint64_t due_ns = sweep_due_ns;

	list_for_each(struct claim, claim, &queue, queue_node)
		due_ns = min_u64(due_ns, claim->due_ns);
	/* Regions that are made one after another then share a stop. */
	return max_u64(due_ns, os_now_ns() + BRIEF_NS / 2);
}

bool mover_give_back(struct range range, bool exclusive, bool is_owned)
{
	struct job job;

	mover_find_unmapped(range, false);
	if (range_is_empty(range_set_first(&moved_pages, range)))
		return true;
	claims_unmap(range);
	job_init(&job);
	job.sweep = range;

	enum page_verdict obstacle = run(&job, exclusive, true);

	if (is_owned && (obstacle == PAGES_NO_STOP || obstacle == PAGES_LATER)) {
		claims_lose(range); /* or the progress thread could be using it */
		run(&job, false, false);
	}
	return range_is_empty(range_set_first(&moved_pages, range));
}

/* An mremap that no hook saw can have taken the pages to another address. */
static bool is_mapped_elsewhere(struct range range)
{
	struct range offsets = { ARENA_PAGES + range.start, ARENA_PAGES + range.end };
	struct vma_reader reader;
	struct vma vma;
	bool found = vma_open(&reader, VMA_SHARED);

	while (!found && vma_next(&reader, ALL_ADDRESSES, &vma))
		found = move_is_of_arena(&vma) &&
			!own_is_second_mapping(pages_session->own_view, vma.start) &&
			ranges_meet(offsets, (struct range){ vma.offset,
							     vma.offset + (vma.end - vma.start) });
	vma_close(&reader);
	return found;
}

static void free_unmapped(struct range range, bool was_seen)
{
	if (range_is_empty(range))
		return;
	if (!was_seen)
		claims_lose(range);
	if (was_seen || !is_mapped_elsewhere(range))
		move_free(range);
}

void mover_find_unmapped(struct range range, bool was_seen)
{
	range_set_for_each(run, &moved_pages, range)
	{
		struct vma_reader reader;
		uint64_t at = run.start;

		if (vma_open(&reader, VMA_FEW))
			return;
		for (struct vma vma; vma_next(&reader, run, &vma);) {
			if (!move_is_in_place(&vma))
				continue;
			free_unmapped((struct range){ at, vma.start }, was_seen);
			at = vma.end;
		}
		vma_close(&reader);
		free_unmapped((struct range){ at, run.end }, was_seen);
	}
}

bool mover_rejoin(struct range range)
{
	if (holds_may_exist(move_count_bytes()))
		return false;
	freeze(range);

	bool is_one = stop_nobody_and_call(job_rejoin, &range, range);

	thaw();
	return is_one;
}
