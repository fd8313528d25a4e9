#include "hca/dma.h"

#include <sched.h>

/* NO-REASON: its callers say which queue it was. */
NOINLINE int dma_pass_rare(struct passage passage, struct ibv_sge range, void *buffer)
{
	struct span span;

	if (key_resolve(passage.peer->arena, (struct key_use){ 0 }, range, &span))
		return guard_holds(&passage.visit->guard) ? -EFAULT : -EINTR;
	if (!span_is_indirect(span))
		return passage_to_memory(passage, span, buffer);
	const struct key_record *record = key_find(passage.peer->arena, span.extent);

	return record ? passage_to_region(passage, record, span, buffer) : passage_out_of_reach();
}

NOINLINE bool dma_read_own(struct session *session, struct ibv_sge range, void *buffer)
{
	struct passage passage = { .peer = peer_self(session) };
	int ret = -EINTR;

	while (ret == -EINTR && passage.peer && (passage.visit = visit_begin_aside(session, 0))) {
		ret = dma_pass_rare(passage, range, buffer);
		visit_end(passage.visit);
	}
	return !ret;
}

int dma_work_at_home(struct session *session, dma_work *work, const void *argument)
{
	struct peer *self = peer_self(session);

	for (;;) {
		struct visit *visit = self ? visit_begin_aside(session, session->id) : NULL;

		if (unlikely(!visit))
			return refuse(-ENOMEM, "the fabric has too many threads");
		int ret = work(visit, self, argument);

		visit_end(visit);
		if (likely(ret != -EINTR && ret != -EBUSY))
			return ret;
		sched_yield();
	}
}
