#include "mem/shared_copy.h"

#include "mem/kernel_copy.h"

/* A shared copy's state is 0, OFFERED, or the token of the helper's visit, with DONE once it is. */
#define OFFERED ((uint64_t)MAX_VISITORS)
#define DONE (2 * OFFERED)
_Static_assert((OFFERED | DONE) == VISIT_TOKEN_SPARE, "the marks must fit beside a token");

void shared_copy_offer(struct visit *visit, struct peer *host, struct span span, void *local,
		       bool to_host)
{
	struct shared_copy *shared_copy = &visit->record->shared_copy;

	shared_copy->visit_word = visit->guard.expected;
	shared_copy->at_host = span.address;
	shared_copy->at_visitor = (uintptr_t)local;
	shared_copy->length = span.length;
	shared_copy->to_host = to_host;
	store_release(&shared_copy->state, OFFERED);
	store_release(&host->arena->header->shared_copy_from,
		      (uint32_t)(visit->record - host->session->fabric->visitors) + 1);
}

bool shared_copy_settle(struct visit *visit)
{
	_Atomic uint64_t *state = &visit->record->shared_copy.state;
	uint64_t seen = OFFERED;

	if (atomic_compare_exchange_strong(state, &seen, 0))
		return false;
	visit_await(visit, seen & ~DONE);
	return atomic_exchange(state, 0) & DONE;
}

static void help(struct visit *visit, struct peer *peer, struct visitor *other)
{
	struct shared_copy *shared_copy = &other->shared_copy;
	uint64_t seen = OFFERED, token = visit_token(visit);

	if (!atomic_compare_exchange_strong(&shared_copy->state, &seen, token))
		return;

	/* Memory that is unpinned is never forced, so a fault is left for the visitor to meet. */
	struct span theirs = { shared_copy->at_visitor, shared_copy->length, EXTENT_UNPINNED };
	void *ours = to_pointer(shared_copy->at_host);
	bool writes = !shared_copy->to_host;

	if (visit_may_join(peer->session, peer->id, other, shared_copy->visit_word) &&
	    !kernel_copy(visit, peer, theirs, ours, writes, 0))
		atomic_compare_exchange_strong(&shared_copy->state, &token, token | DONE);
}

NOINLINE void shared_copy_run(struct session *session)
{
	uint32_t from = atomic_exchange(&session->arena.header->shared_copy_from, 0);
	struct visitor *other = &session->fabric->visitors[(from - 1) % MAX_VISITORS];
	scoped_errno();
	struct peer *peer;

	if (from && load_relaxed(&other->shared_copy.state) == OFFERED &&
	    !peer_get(session, load_relaxed(&other->member_id), &peer)) {
		struct visit *visit =
			peer_has_process_vm(peer) ? visit_begin(session, peer->id) : NULL;

		if (visit) {
			help(visit, peer, other);
			visit_end(visit);
		}
		peer_put(peer);
	}
}
