#include "mem/pages.h"

#include "mem/extent.h"
#include "mem/grant.h"
#include "mem/memlock.h"
#include "mem/move.h"
#include "mem/mover.h"
#include "mem/own.h"
#include "mem/pages_session.h"
#include "mem/survey.h"
#include "util/os.h"

/* Peers touch a region to fill a receive, which needs local write access, or by its rkey. */
#define TOUCHED_BY_PEERS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND)

static bool lacks_hooks;

void pages_lack_hooks(void)
{
	lacks_hooks = true;
}

int pages_start(struct session *session)
{
	if (claims_are_started())
		return 0;
	pages_session = session;
	memlock_reset();
	move_reset();
	mover_reset();
	extent_reset();
	grant_reset();
	return claims_start() ? 0 : refuse_memory("the table of regions");
}

static struct range whole_pages(struct range range)
{
	return (struct range){ align_down(range.start, os_page_size()),
			       align_up(range.end, os_page_size()) };
}

static void share_file(struct claim *claim, const struct survey *survey)
{
	uint32_t extent = extent_of_file(&survey->file, survey->file_fd);

	claims_set_way(claim, extent, extent ? PAGES_SHARED_FILE : PAGES_LIMIT);
}

static int claim_mapped_range(struct claim *claim, struct range range)
{
	struct survey survey;
	int ret = survey_range(range, claim->protection, &survey);

	if (ret)
		return ret;
	if (!survey.is_moved)
		mover_find_unmapped(range, false);
	claim->must_ask_kernel = survey.may_be_cut || lacks_hooks;
	claims_add(claim, range);
	if (!claim->is_for_peers)
		claims_set_way(claim, 0, PAGES_LOCAL_ONLY);
	else if (pages_session->fabric->settings.memory_mode == MEMORY_COPY)
		claims_set_way(claim, 0, PAGES_COPY_MODE);
	else if (debug_settings.has_valgrind)
		claims_set_way(claim, 0, PAGES_VALGRIND);
	else if (lacks_hooks)
		claims_set_way(claim, 0, PAGES_NO_HOOKS);
	else if (survey.verdict == PAGES_SHARED_FILE)
		share_file(claim, &survey);
	else if (survey.verdict == PAGES_MOVED)
		mover_add(claim, survey.is_moved);
	else
		claims_set_way(claim, 0, survey.verdict);
	return 0;
}

static void begin(struct claim *claim, uint32_t access)
{
	*claim = (struct claim){
		.protection = access & IBV_ACCESS_LOCAL_WRITE ? READ_WRITE : PROT_READ,
		.is_for_peers = access & TOUCHED_BY_PEERS,
		.verdict = PAGES_EMPTY,
	};
	list_init(&claim->keys);
	list_init(&claim->queue_node);
}

int pages_claim(struct claim *claim, uint64_t start, uint64_t length, uint32_t access)
{
	struct range range = whole_pages((struct range){ start, start + length });
	int ret = 0;

	begin(claim, access);
	if (!length)
		return 0;
	scoped_claims_lock();
	if (access & IBV_ACCESS_ON_DEMAND) {
		claim->must_ask_kernel = true;
		claims_set_way(claim, 0, PAGES_ON_DEMAND);
	} else {
		ret = claim_mapped_range(claim, range);
	}
	return ret;
}

void pages_claim_nothing(struct claim *claim)
{
	begin(claim, IBV_ACCESS_LOCAL_WRITE);
	claim->protection = PROT_NONE;
	claim->must_ask_kernel = true;
}

void pages_watch(struct claim *claim, struct range range)
{
	scoped_claims_lock();
	claims_remove(claim);
	claims_add(claim, whole_pages(range));
	if (!range_is_empty(range))
		claims_set_way(claim, 0, PAGES_ON_DEMAND);
}

void pages_release(struct claim *claim)
{
	bool was_mapped;

	claims_lock();
	was_mapped = claim->extent;
	claim->is_for_peers = false;
	claims_remove(claim);
	claims_set_way(claim, 0, PAGES_EMPTY);
	mover_note_end(claim);
	claims_unlock();
	if (was_mapped)
		peer_unmap_withdrawn(pages_session->own_view);
}

uint64_t pages_serve(void)
{
	uint64_t due_ns = claims_due_ns();

	if (due_ns == NEVER || os_now_ns() < due_ns)
		return due_ns;
	scoped_claims_lock();
	due_ns = mover_serve();
	due_ns = min_u64(due_ns, grant_serve());
	claims_set_due(due_ns);
	return due_ns;
}
