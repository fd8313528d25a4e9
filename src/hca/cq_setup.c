#include "hca/cq_setup.h"

#include "hca/cqe_ring.h"
#include "hca/qp_state.h"
#include "hca/ring.h"
#include "ipc/doorbell.h"

static int check_size(struct session *session, int64_t entries)
{
	if (entries < 1 || entries > session_limits(session)->cqe)
		return refuse(-EINVAL, "a CQ of %lld entries is outside 1 to max_cqe, %u",
			      (long long)entries, session_limits(session)->cqe);
	return 0;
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
		key_locate(&cq->session->arena, cq->key)->length = size - 1;
	cq->head = 0;
	cq->capacity = size - 1;
	store_relaxed(&cq->record->capacity, cq->capacity);
	return 0;
}

int cq_init(struct cq *cq, struct context *context, const struct cq_spec *spec)
{
	struct hca *hca = context->object.hca;
	int ret = object_init(&cq->object, context, RESOURCE_CQ);

	if (ret)
		return ret;
	cq->session = context->session;
	cq->parent = spec->parent;
	cq->ignores_overrun = spec->ignores_overrun;
	pd_init_lock(cq->parent, &cq->lock);
	list_init(&cq->moderation.node);
	list_init(&cq->stalled);
	if ((ret = check_size(cq->session, spec->entries)))
		goto fini_object;
	cq->record_offset = heap_alloc(&cq->session->heap, sizeof(*cq->record));
	if (!cq->record_offset) {
		ret = refuse_memory("a CQ");
		goto fini_object;
	}

	int id = table_add(&hca->cqs, cq, TABLE_CAPACITY);

	if (id < 0) {
		ret = refuse_memory("a CQ");
		goto free_record;
	}
	cq->number = (uint32_t)id;
	cq->record = arena_at(&cq->session->arena, cq->record_offset);
	*cq->record = (struct cq_record){ .id = (uint32_t)id,
					  .serial = ++hca->last_cq_serial,
					  .has_channel = spec->has_events,
					  .wants_times = spec->wants_times };
	if ((ret = set_capacity(cq, (uint32_t)spec->entries, spec->has_extras)))
		goto remove_id;
	if (!cq->object.is_hidden)
		cq->key = key_list(hca, cq,
				   &(struct key_record){ .kind = KEY_CQ,
							 .length = cq->capacity,
							 .device = (uint16_t)context->device });
	if (cq->key)
		cq->object.shown_users = &key_locate(&cq->session->arena, cq->key)->users;
	if (cq->parent)
		object_count_users(&cq->parent->object, 1);
	return 0;

remove_id:
	table_remove(&hca->cqs, (uint32_t)id);
free_record:
	heap_free(&cq->session->heap, cq->record_offset, sizeof(*cq->record));
fini_object:
	object_fini(&cq->object);
	return ret;
}

int cq_resize(struct cq *cq, int entries)
{
	int ret = object_check(&cq->object);

	if (ret || (ret = check_size(cq->session, entries)))
		return ret;
	scoped_lock(&cq->lock, LOCK_CQ);
	rings_drain(cq);
	if (load_relaxed(&cq->count) > (uint32_t)entries)
		ret = refuse(-EINVAL, "%d entries cannot hold the %u completions", entries,
			     load_relaxed(&cq->count));
	else
		ret = set_capacity(cq, (uint32_t)entries, cq->extras);
	rings_drain(cq);
	return ret;
}

int cq_moderate(struct cq *cq, const struct ibv_modify_cq_attr *attr)
{
	int ret = object_check(&cq->object);

	if (ret || attr->attr_mask & ~(uint32_t)IBV_CQ_ATTR_MODERATE)
		return ret ?: refuse(-EINVAL, "attr_mask %#x has unknown bits", attr->attr_mask);
	if (!attr->attr_mask)
		return 0;
	scoped_lock(&cq->lock, LOCK_CQ);
	cq->moderation.count = attr->moderate.cq_period ? attr->moderate.cq_count : 0;
	cq->moderation.period_us = attr->moderate.cq_period;
	if (cq->ring)
		store_relaxed(&cq->ring->is_moderated, cq->moderation.count > 1);
	return 0;
}

void cq_fini(struct cq *cq)
{
	table_remove(&cq->object.hca->cqs, cq->record->id);
	rings_drop_all(cq);
	list_remove(&cq->moderation.node);
	pd_buffer_free(cq->buffer);
	if (cq->parent)
		object_count_users(&cq->parent->object, -1);
	if (cq->key)
		key_unlist(cq->object.hca, cq->key);
	if (cq->ring)
		heap_free(&cq->session->heap, cq->record->cqe_ring, sizeof(*cq->ring));
	heap_free(&cq->session->heap, cq->record_offset, sizeof(*cq->record));
	object_fini(&cq->object);
}

void cq_drop_departed_rings(struct hca *hca)
{
	table_for_each(struct cq, cq, &hca->cqs) {
		if (cq->ring)
			cqe_ring_write_own(cq, NULL);
		scoped_lock(&cq->lock, LOCK_CQ);
		rings_drop_departed(cq);
	}
}

static void serve(void *owner, uint32_t id)
{
	struct hca *hca = owner;
	struct cq *cq = table_get(&hca->cqs, id);

	if (!cq)
		return;
	lock_acquire(&cq->lock, LOCK_CQ);
	cq_rearm(cq, CQ_UNARMED);
	rings_drain(cq);
	if (cq->ring) {
		lock_release(&cq->lock, LOCK_CQ);
		cqe_ring_write_own(cq, NULL);
		cqe_ring_notify(cq);
		lock_acquire(&cq->lock, LOCK_CQ);
	}

	bool overrun = cq->overrun;

	if (cq->moderation.held && list_empty(&cq->moderation.node))
		list_append(&hca->moderated_cqs, &cq->moderation.node);

	lock_release(&cq->lock, LOCK_CQ);
	doorbell_wake_sleepers(cq->session);
	if (overrun && !cq->overrun_reported) {
		cq->overrun_reported = true;
		qp_fail_users_of(hca, cq);
	}
}

uint64_t cq_serve_doorbells(struct hca *hca)
{
	uint64_t next_ns = NEVER;

	doorbell_serve(&hca->session, DOORBELL_CQ, load_relaxed(&hca->cqs.end), serve, hca);
	list_for_each(struct cq, cq, &hca->moderated_cqs, moderation.node) {
		scoped_lock(&cq->lock, LOCK_CQ);
		if (cq->moderation.held && os_now_ns() >= cq->moderation.due_ns)
			cq_give_event(cq);
		if (cq->moderation.held)
			next_ns = min_u64(next_ns, cq->moderation.due_ns);
		else
			list_remove(&cq->moderation.node);
	}
	return next_ns;
}

void cq_arm(struct cq *cq, bool solicited_only)
{
	lock_acquire(&cq->lock, LOCK_CQ);
	rings_drain(cq); /* what came before the call gives no event */
	cq_rearm(cq, solicited_only ? CQ_ARMED_SOLICITED : CQ_ARMED);
	rings_drain(cq); /* what came meanwhile may not have seen the CQ armed */
	lock_release(&cq->lock, LOCK_CQ);
	if (load_relaxed(&cq->wire_users))
		cq->object.hca->network->stop_polling(cq->object.hca);
}
