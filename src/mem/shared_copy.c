#include "mem/shared_copy.h"

/* An errand's state is 0, OFFERED, or the token of the helper's visit, with DONE once it is. */
#define OFFERED ((uint64_t)MAX_VISITORS)
#define DONE (2 * OFFERED)
_Static_assert((OFFERED | DONE) == VISIT_TOKEN_SPARE, "the marks must fit beside a token");

void errand_offer(struct visit *visit, struct peer *host, struct span span, void *local,
		  bool to_host)
{
	struct errand *errand = &visit->record->errand;

	errand->visit_word = visit->guard.expected;
	errand->at_host = span.address;
	errand->at_visitor = (uintptr_t)local;
	errand->length = span.length;
	errand->to_host = to_host;
	store_release(&errand->state, OFFERED);
	store_release(&host->arena->header->errand_from,
		      (uint32_t)(visit->record - session.fabric->visitors) + 1);
}

bool errand_settle(struct visit *visit)
{
	_Atomic uint64_t *state = &visit->record->errand.state;
	uint64_t seen = OFFERED;

	if (atomic_compare_exchange_strong(state, &seen, 0))
		return false;
	visit_await(visit, seen & ~DONE);
	return atomic_exchange(state, 0) & DONE;
}

static void help(struct visit *visit, struct peer *peer, struct visitor *other)
{
	struct errand *errand = &other->errand;
	uint64_t seen = OFFERED, token = visit_token(visit);

	if (!atomic_compare_exchange_strong(&errand->state, &seen, token))
		return;

	/* Memory that is unpinned is never forced, so a fault is left for the visitor to meet. */
	struct span theirs = { errand->at_visitor, errand->length, EXTENT_UNPINNED };
	void *ours = to_pointer(errand->at_host);
	bool writes = !errand->to_host;

	if (visit_may_join(peer->id, other, errand->visit_word) &&
	    !reach_by_kernel(visit, peer, theirs, ours, writes))
		atomic_compare_exchange_strong(&errand->state, &token, token | DONE);
}

NOINLINE void errand_run(void)
{
	uint32_t from = atomic_exchange(&session.arena.header->errand_from, 0);
	struct visitor *other = &session.fabric->visitors[(from - 1) % MAX_VISITORS];
	int saved_errno = errno;
	struct peer *peer;

	if (from && load_relaxed(&other->errand.state) == OFFERED &&
	    !peer_get(load_relaxed(&other->member_id), &peer)) {
		struct visit *visit = peer_has_process_vm(peer) ? visit_begin(peer->id) : NULL;

		if (visit) {
			help(visit, peer, other);
			visit_end(visit);
		}
		peer_put(peer);
	}
	errno = saved_errno;
}
