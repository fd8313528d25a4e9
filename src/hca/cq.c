#include "hca/cq.h"

#include "abi/names.h"
#include "ipc/doorbell.h"

bool cq_is_armed_with_completions(struct cq *cq)
{
	return (load_relaxed(&cq->record->arming) & CQ_ARMING_MASK) == CQ_ARMED &&
	       load_relaxed(&cq->count);
}

bool cq_try_disarm(struct cq *cq)
{
	return atomic_fetch_and(&cq->record->arming, ~(uint32_t)CQ_ARMING_MASK) & CQ_ARMING_MASK;
}

/* A producer rings once for each serial number. */
void cq_rearm(struct cq *cq, enum cq_arming at_least)
{
	uint32_t old = load_relaxed(&cq->record->arming), new;

	do
		new = (old | CQ_ARMING_MASK) + 1 +
		      (uint32_t)max_u64(old & CQ_ARMING_MASK, at_least);
	while (!atomic_compare_exchange_weak(&cq->record->arming, &old, new));
	atomic_thread_fence(memory_order_seq_cst); /* pairs with producer_notify_if_armed() */
}

void cq_give_event(struct cq *cq)
{
	cq->moderation.held = 0;
	if (cq_try_disarm(cq))
		cq->object.hca->front->notify(cq);
}

void cq_fire(struct cq *cq, bool solicited)
{
	if (!solicited && (load_relaxed(&cq->record->arming) & CQ_ARMING_MASK) != CQ_ARMED)
		return;
	if (++cq->moderation.held >= cq->moderation.count) {
		cq_give_event(cq);
	} else if (cq->moderation.held == 1) {
		cq->moderation.due_ns = os_now_ns() + cq->moderation.period_us * NS_PER_US;
		doorbell_ring_self(cq->session, DOORBELL_CQ, cq->record->id);
	}
}

NOINLINE struct completion *cq_add_extras(struct cq *cq, struct completion *entry)
{
	if (!cq->next_extras.time_ns && cq->record->wants_times)
		cq->next_extras.time_ns = os_now_ns();
	cq->extras[entry - cq->entries] = cq->next_extras;
	cq->next_extras = (struct completion_extras){ 0 };
	return entry;
}

COLD struct completion *cq_overflow(struct cq *cq)
{
	if (cq->ignores_overrun) {
		struct completion *oldest = &cq->entries[cq->head++ & cq->capacity];

		if (oldest->is_send)
			store_release(&oldest->user->retired, oldest->sends_retired);

		struct completion *entry =
			&cq->entries[(cq->head + cq->capacity - 1) & cq->capacity];

		return cq->extras ? cq_add_extras(cq, entry) : entry;
	}
	if (!cq->overrun) {
		explain("it overran: it holds %u completions, and another came", cq->capacity);
		cq_fail(cq);
	}
	return NULL;
}

COLD void cq_fail(struct cq *cq)
{
	cq->overrun = true;
	if (!cq->object.is_hidden)
		tell(cq->session, "CQ %u gets %s", cq->record->id, event_name(IBV_EVENT_CQ_ERR));
	object_raise(&cq->object, IBV_EVENT_CQ_ERR);
	doorbell_ring_self(cq->session, DOORBELL_CQ, cq->record->id);
}

void cq_purge(struct cq *cq, const struct cq_user *user)
{
	uint32_t count = load_relaxed(&cq->count), kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct completion *entry = &cq->entries[(cq->head + i) & cq->capacity];

		if (entry->user == user)
			continue;
		if (cq->extras)
			cq->extras[(cq->head + kept) & cq->capacity] =
				cq->extras[entry - cq->entries];
		cq->entries[(cq->head + kept++) & cq->capacity] = *entry;
	}
	store_relaxed(&cq->count, kept);
}
