#include "hca/cq.h"

#include "hca/hooks.h"
#include "hca/qp.h"
#include "hca/ring.h"
#include "ipc/doorbell.h"
#include "ipc/explain.h"
#include "ipc/heap.h"
#include "util/table.h"
#include "util/tokens.h"

#include <inttypes.h>
#include <stdlib.h>

#define KNOWN_FLAGS (IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)

#define KNOWN_ATTRS (IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD)
#define TIME_FIELDS \
	(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
#define EXTRA_FIELDS \
	(TIME_FIELDS | IBV_WC_EX_WITH_TM_INFO | IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG)
#define KNOWN_FIELDS (IBV_WC_STANDARD_FLAGS | EXTRA_FIELDS)

static struct list moderated = { &moderated, &moderated };
static struct table cqs;
static uint32_t last_serial;

static int check_size(int64_t entries)
{
	if (entries < 1 || entries > adapter_limits()->cqe)
		return refuse(-EINVAL, "a CQ of %lld entries is outside 1 to max_cqe, %u",
			      (long long)entries, adapter_limits()->cqe);
	return 0;
}

static uint32_t flags_of(const struct ibv_cq_init_attr_ex *attr)
{
	return attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS ? attr->flags : 0;
}

static int check_attributes(const struct context *context, const struct ibv_cq_init_attr_ex *attr)
{
	if (attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD &&
	    (!attr->parent_domain || !to_pd(attr->parent_domain)->parent.pd ||
	     attr->parent_domain->context != &context->verbs.context))
		return refuse(-EINVAL, "the CQ's parent_domain is no parent domain of its context");
	if (attr->comp_vector >= (uint32_t)context->verbs.context.num_comp_vectors)
		return refuse(-EINVAL, "completion vector %d is not below %d",
			      (int)attr->comp_vector, context->verbs.context.num_comp_vectors);
	if (attr->channel && (attr->channel->context != &context->verbs.context ||
			      object_is_inherited(&to_channel(attr->channel)->object)))
		return refuse(-EINVAL, "the completion channel is of another context");
	if (attr->wc_flags & ~(uint64_t)KNOWN_FIELDS || attr->comp_mask & ~(uint32_t)KNOWN_ATTRS ||
	    flags_of(attr) & ~(uint32_t)KNOWN_FLAGS)
		return refuse(-EOPNOTSUPP,
			      "the CQ's wc_flags, comp_mask or flags ask for an unknown feature");
	return check_size(attr->cqe);
}

/* Rounds up as adapters do, since programs come to depend on the slack. */
static int set_capacity(struct cq *cq, uint32_t least, bool has_extras)
{
	uint32_t size = (uint32_t)pow2_ceil(least + 1), count = load_relaxed(&cq->count);
	struct pd_buffer buffer =
		pd_buffer_alloc(cq->parent, PD_BUFFER_CQ,
				size * (sizeof(*cq->entries) + has_extras * sizeof(*cq->extras)));
	struct completion *entries = buffer.memory;

	if (!entries)
		return refuse_memory("the CQ's entries");

	struct completion_extras *extras =
		has_extras ? (struct completion_extras *)(entries + size) : NULL;

	for (uint32_t i = 0; i < count; i++) {
		entries[i] = cq->entries[(cq->head + i) & cq->capacity];
		if (extras)
			extras[i] = cq->extras[(cq->head + i) & cq->capacity];
	}
	pd_buffer_free(cq->buffer);
	cq->buffer = buffer;
	cq->entries = entries;
	cq->extras = extras;
	if (cq->key)
		key_locate(&session.arena, cq->key)->length = size - 1;
	cq->head = 0;
	cq->capacity = size - 1;
	cq->ibv.cqe = (int)cq->capacity;
	store_relaxed(&cq->record->capacity, cq->capacity);
	return 0;
}

static void init_handle(struct cq *cq, const struct ibv_cq_init_attr_ex *attr)
{
	cq->ibv.context = &cq->object.context->verbs.context;
	cq->ibv.channel = attr->channel;
	cq->ibv.cq_context = attr->cq_context;
	pthread_mutex_init(&cq->ibv.mutex, NULL);
	pthread_cond_init(&cq->ibv.cond, NULL);
	cq->parent = attr->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD ? to_pd(attr->parent_domain) : NULL;
	pd_init_lock(cq->parent, &cq->lock);
	list_init(&cq->moderation.node);
	list_init(&cq->stalled);
	list_init(&cq->channel_entry.ready_node);
	list_init(&cq->channel_entry.unfinished_node);
	pthread_mutex_init(&cq->batch_mutex, NULL);
	cq->single_threaded =
		flags_of(attr) & IBV_CREATE_CQ_ATTR_SINGLE_THREADED || cq->lock.is_eager;
	cq->ignores_overrun = flags_of(attr) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
}

int cq_create(struct context *context, const struct ibv_cq_init_attr_ex *attr, struct cq **result)
{
	struct cq *cq = calloc(1, sizeof(*cq));
	int ret = cq ? object_init(&cq->object, context, RESOURCE_CQ) : refuse_memory("a CQ");

	if (ret)
		goto free_cq;
	ret = check_attributes(context, attr);
	if (ret)
		goto fini_object;
	init_handle(cq, attr);
	cq->record_offset = heap_alloc(sizeof(*cq->record));
	if (!cq->record_offset) {
		ret = refuse_memory("a CQ");
		goto fini_object;
	}

	int id = table_add(&cqs, cq, TABLE_CAPACITY);

	if (id < 0) {
		ret = refuse_memory("a CQ");
		goto free_record;
	}
	cq->ibv.handle = (uint32_t)id;
	cq->record = arena_at(&session.arena, cq->record_offset);
	*cq->record = (struct cq_record){ .id = (uint32_t)id,
					  .serial = ++last_serial,
					  .has_channel = attr->channel != NULL,
					  .wants_times = attr->wc_flags & TIME_FIELDS };
	if ((ret = set_capacity(cq, attr->cqe, attr->wc_flags & EXTRA_FIELDS)))
		goto remove_id;
	if (!context->is_internal)
		cq->key = key_list(cq, &(struct key_record){ .kind = KEY_CQ,
							     .length = cq->capacity,
							     .device = (uint16_t)context->device });
	if (cq->key)
		cq->object.shown_users = &key_locate(&session.arena, cq->key)->users;
	if (cq->parent)
		object_count_users(&cq->parent->object, 1);
	if (attr->channel)
		attr->channel->refcnt++;
	*result = cq;
	return 0;

remove_id:
	table_remove(&cqs, (uint32_t)id);
free_record:
	heap_free(cq->record_offset, sizeof(*cq->record));
fini_object:
	object_fini(&cq->object);
free_cq:
	free(cq);
	return ret;
}

int cq_resize(struct cq *cq, int entries)
{
	int ret = object_check(&cq->object);

	if (ret || (ret = check_size(entries)))
		return ret;
	lock_acquire(&cq->lock, LOCK_CQ);
	rings_drain(cq);
	if (load_relaxed(&cq->count) > (uint32_t)entries)
		ret = refuse(-EINVAL, "%d entries cannot hold the %u completions", entries,
			     load_relaxed(&cq->count));
	else
		ret = set_capacity(cq, (uint32_t)entries, cq->extras);
	rings_drain(cq);
	lock_release(&cq->lock, LOCK_CQ);
	return ret;
}

int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr)
{
	int ret = object_check(&cq->object);

	if (ret || attr->attr_mask & ~(uint32_t)IBV_CQ_ATTR_MODERATE)
		return ret ? ret
			   : refuse(-EINVAL, "attr_mask %#x has unknown bits", attr->attr_mask);
	if (!attr->attr_mask)
		return 0;
	lock_acquire(&cq->lock, LOCK_CQ);
	cq->moderation.count = attr->moderate.cq_period ? attr->moderate.cq_count : 0;
	cq->moderation.period_us = attr->moderate.cq_period;
	lock_release(&cq->lock, LOCK_CQ);
	return 0;
}

int cq_destroy(struct cq *cq)
{
	int ret = object_check_unused(&cq->object);

	if (ret || object_is_inherited(&cq->object))
		return ret;
	table_remove(&cqs, cq->record->id);
	rings_drop_all(cq);
	list_remove(&cq->moderation.node);
	pd_buffer_free(cq->buffer);
	if (cq->parent)
		object_count_users(&cq->parent->object, -1);
	if (cq->key)
		key_unlist(cq->key);
	if (cq->ibv.channel) {
		channel_purge(cq);
		cq->ibv.channel->refcnt--;
	}
	context_purge_events(&cq->object);
	heap_free(cq->record_offset, sizeof(*cq->record));
	object_fini(&cq->object);
	return 0;
}

void cq_free(struct cq *cq, bool wait)
{
	if (wait && !object_is_inherited(&cq->object)) {
		tokens_await_acknowledgement(&cq->ibv.mutex, &cq->ibv.cond,
					     &cq->ibv.comp_events_completed,
					     cq->channel_entry.handed);
		tokens_await_acknowledgement(&cq->ibv.mutex, &cq->ibv.cond,
					     &cq->ibv.async_events_completed,
					     cq->object.async_handed);
	}
	if (object_is_inherited(&cq->object))
		pd_buffer_free(cq->buffer);
	object_free(cq, &cq->object);
}

void cq_drop_departed_rings(void)
{
	table_for_each(struct cq, cq, &cqs) {
		lock_acquire(&cq->lock, LOCK_CQ);
		rings_drop_departed(cq);
		lock_release(&cq->lock, LOCK_CQ);
	}
}

/* A producer rings once for each serial number. */
static void rearm(struct cq *cq, enum cq_arming at_least)
{
	uint32_t old = load_relaxed(&cq->record->arming), new;

	do
		new = (old | CQ_ARMING_MASK) + 1 +
		      (uint32_t)max_u64(old & CQ_ARMING_MASK, at_least);
	while (!atomic_compare_exchange_weak(&cq->record->arming, &old, new));
	atomic_thread_fence(memory_order_seq_cst); /* pairs with producer_notify_if_armed() */
}

static void serve(uint32_t id)
{
	struct cq *cq = table_get(&cqs, id);

	if (!cq)
		return;
	lock_acquire(&cq->lock, LOCK_CQ);
	rearm(cq, CQ_UNARMED);
	rings_drain(cq);

	bool overrun = cq->overrun;

	if (cq->moderation.held && list_empty(&cq->moderation.node))
		list_append(&moderated, &cq->moderation.node);

	lock_release(&cq->lock, LOCK_CQ);
	doorbell_wake_sleepers();
	if (overrun && !cq->overrun_reported) {
		cq->overrun_reported = true;
		qp_fail_users_of(cq);
	}
}

static void give_event(struct cq *cq)
{
	cq->moderation.held = 0;
	if (cq_try_disarm(cq))
		channel_post(cq);
}

uint64_t cq_serve_doorbells(void)
{
	uint64_t next_ns = NEVER;

	doorbell_serve(DOORBELL_CQ, load_relaxed(&cqs.end), serve);
	list_for_each(struct cq, cq, &moderated, moderation.node) {
		lock_acquire(&cq->lock, LOCK_CQ);
		if (cq->moderation.held && os_now_ns() >= cq->moderation.due_ns)
			give_event(cq);
		if (cq->moderation.held)
			next_ns = min_u64(next_ns, cq->moderation.due_ns);
		else
			list_remove(&cq->moderation.node);
		lock_release(&cq->lock, LOCK_CQ);
	}
	return next_ns;
}

int cq_arm(struct cq *cq, bool solicited_only)
{
	if (object_is_inherited(&cq->object))
		return object_check(&cq->object);
	if (!cq->ibv.channel)
		return 0;

	lock_acquire(&cq->lock, LOCK_CQ);
	rings_drain(cq); /* what came before the call gives no event */
	rearm(cq, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
	rings_drain(cq); /* what came meanwhile may not have seen the CQ armed */
	if (cq_is_armed_with_completions(cq))
		channel_note_unfinished(cq);
	lock_release(&cq->lock, LOCK_CQ);
	if (load_relaxed(&cq->wire_users))
		hooks.stop_polling();
	return 0;
}

bool cq_is_armed_with_completions(struct cq *cq)
{
	return (load_relaxed(&cq->record->arming) & CQ_ARMING_MASK) == CQ_ARMED &&
	       load_relaxed(&cq->count);
}

bool cq_try_disarm(struct cq *cq)
{
	return atomic_fetch_and(&cq->record->arming, ~(uint32_t)CQ_ARMING_MASK) & CQ_ARMING_MASK;
}

void cq_fire(struct cq *cq, bool solicited)
{
	if (!solicited && (load_relaxed(&cq->record->arming) & CQ_ARMING_MASK) != CQ_ARMED)
		return;
	if (++cq->moderation.held >= cq->moderation.count) {
		give_event(cq);
	} else if (cq->moderation.held == 1) {
		cq->moderation.due_ns = os_now_ns() + cq->moderation.period_us * NS_PER_US;
		doorbell_ring_self(DOORBELL_CQ, cq->record->id);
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
			sq_retire(&oldest->qp->sq, oldest->sends_retired);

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
	context_raise(
		cq->object.context, &cq->object,
		(struct ibv_async_event){ .element.cq = &cq->ibv, .event_type = IBV_EVENT_CQ_ERR });
	doorbell_ring_self(DOORBELL_CQ, cq->record->id);
}

void cq_tell_failure(const struct qp *qp, const char *what, uint64_t wr_id,
		     enum ibv_wc_status status)
{
	if (!qp) {
		tell("the %s with wr_id %" PRIu64 " ends with %s", what, wr_id,
		     status_name(status));
		return;
	}
	qp->record->errors++;
	tell("QP %#x: the %s with wr_id %" PRIu64 " ends with %s", qp->ibv.qp_num, what, wr_id,
	     status_name(status));
}

void cq_tell_flush(const struct qp *qp, const char *what, uint32_t count)
{
	if (!count)
		return;
	if (qp->error && explain_recall(qp->ibv.qp_num))
		explain("the queue pair is in ERR, since %s", explain_reason());
	else
		explain("the queue pair is in %s", qp_state_name(qp->state));
	tell_in_passing("QP %#x: %u %s%s with IBV_WC_WR_FLUSH_ERR", qp->ibv.qp_num, count, what,
			count == 1 ? " ends" : "s end");
}

void cq_purge(struct cq *cq, const struct qp *qp)
{
	uint32_t count = load_relaxed(&cq->count), kept = 0;

	for (uint32_t i = 0; i < count; i++) {
		const struct completion *entry = &cq->entries[(cq->head + i) & cq->capacity];

		if (entry->qp == qp)
			continue;
		if (cq->extras)
			cq->extras[(cq->head + kept) & cq->capacity] =
				cq->extras[entry - cq->entries];
		cq->entries[(cq->head + kept++) & cq->capacity] = *entry;
	}
	store_relaxed(&cq->count, kept);
}

void cq_forget(void)
{
	table_clear(&cqs);
	list_init(&moderated);
}
