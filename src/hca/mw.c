#include "hca/mw.h"

#include "hca/mkey.h"
#include "hca/translation.h"

#define TAG_MASK ((1U << KEY_TAG_BITS) - 1)

static bool is_bound(const struct mw *mw)
{
	return key_is_open(load_acquire(&mw->binding.record->state));
}

static void unbind(struct mw *mw)
{
	uint64_t state = load_relaxed(&mw->binding.record->state);

	if (key_is_open(state)) {
		store_release(&mw->binding.record->state, key_state((uint32_t)state, KEY_FREE));
		visit_quiesce(&mw->object.hca->session);
	}
	mr_drop_binding(mw->object.hca, &mw->binding);
}

int mw_init(struct mw *mw, struct pd *pd, enum ibv_mw_type type)
{
	struct hca *hca = pd->object.hca;
	int ret = type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2
			  ? object_init(&mw->object, pd->object.context, RESOURCE_MW)
			  : refuse(-EINVAL, "type %d is neither 1 nor 2", type);

	if (ret)
		return ret;
	mw->pd = pd;
	mw->kind = type == IBV_MW_TYPE_1 ? KEY_WINDOW_1 : KEY_WINDOW_2;
	list_init(&mw->binding.node);
	key_lock(hca);
	mw->binding.record = key_create(hca, mw, mw->kind, &mw->first_key);
	if (mw->binding.record)
		mw->binding.record->pd = pd->handle;
	key_unlock(hca);
	if (!mw->binding.record) {
		object_fini(&mw->object);
		return refuse(-ENOMEM, "the process has no key left");
	}
	object_count_users(&pd->object, 1);
	return 0;
}

void mw_fini(struct mw *mw)
{
	key_lock(mw->object.hca);
	unbind(mw);
	key_destroy(mw->object.hca, mw->first_key);
	key_unlock(mw->object.hca);
	object_count_users(&mw->pd->object, -1);
	object_fini(&mw->object);
}

void mw_describe_bind(const struct mw *mw, uint32_t key, struct mw_bind *bind)
{
	bind->key = (mw->first_key & ~TAG_MASK) | (key & TAG_MASK);
	bind->kind = mw->kind;
}

/* IBTA 10.6.7.2. Returns the region, or NULL if the window cannot be bound to it. */
static struct mr *check_region(struct hca *hca, uint32_t pd, const struct mw_bind *bind)
{
	struct mr *mr = key_owner(hca, bind->region_key, KEY_REGION);

	if (!mr || !key_find(&hca->session.arena, bind->region_key))
		return refuse(NULL, "bind: region %#x is not registered", bind->region_key);

	const struct key_record *region = mr->record;
	uint64_t offset = bind->iova - region->iova;

	if (region->pd != pd)
		return refuse(NULL, "bind: the region is of PD %u, not %u", region->pd, pd);
	if (!(region->access & IBV_ACCESS_MW_BIND))
		return refuse(NULL, "bind: the region lacks IBV_ACCESS_MW_BIND");
	if (bind->access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(NULL,
			      "bind: a writable window needs a region with local write access");
	if (offset > region->length || bind->length > region->length - offset)
		return refuse(NULL,
			      "bind: %" PRIu64 " bytes at %#" PRIx64 " are not within the region",
			      bind->length, bind->iova);
	return mr;
}

static enum ibv_wc_status bind_locked(struct hca *hca, const struct qp_record *qp,
				      const struct mw_bind *bind)
{
	struct mw *mw = key_owner(hca, bind->key, bind->kind);
	bool is_type_2 = bind->kind == KEY_WINDOW_2;
	struct mr *mr = NULL;

	if (!mw || mw->binding.record->pd != qp->pd)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: %#x is no window of PD %u", bind->key,
			      qp->pd);
	if (is_type_2 && is_bound(mw))
		return refuse(IBV_WC_MW_BIND_ERR,
			      "bind: a type 2 window must be invalidated first");
	if (is_type_2 && !bind->length)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: a type 2 window cannot be empty");
	if (!is_type_2 && bind->access & IBV_ACCESS_ZERO_BASED)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: a type 1 window cannot be zero-based");
	if (bind->length && !(mr = check_region(hca, qp->pd, bind)))
		return refuse_as(IBV_WC_MW_BIND_ERR);

	struct key_record *record = mw->binding.record;

	unbind(mw);
	if (mr) {
		record->iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->iova;
		record->length = bind->length;
		record->address = mr->record->address + (bind->iova - mr->record->iova);
		record->access = bind->access & REMOTE_ACCESS;
		record->qpn = is_type_2 ? load_relaxed(&qp->qpn) : 0;
		list_append(&mr->windows, &mw->binding.node);
		mr_open_key(mr, &mw->binding.claim_key, record, bind->key);
	} else {
		store_release(&record->state, key_state(bind->key, KEY_FREE));
	}
	return IBV_WC_SUCCESS;
}

enum ibv_wc_status mw_bind(struct hca *hca, const struct qp_record *qp, const struct mw_bind *bind)
{
	scoped_mutex(&hca->key_mutex);
	return bind_locked(hca, qp, bind);
}

/* A window that is free already may be invalidated again. */
static struct key_record *find_revocable(struct arena *arena, uint32_t pd, uint32_t key)
{
	struct key_record *record = key_locate(arena, key);

	if (!record || (uint32_t)load_acquire(&record->state) != key ||
	    (record->kind != KEY_WINDOW_2 && record->kind != KEY_INDIRECT) || record->pd != pd)
		return refuse(NULL,
			      "invalidate: %#x is neither a type 2 window nor an mkey of PD %u",
			      key, pd);
	return record;
}

enum ibv_wc_status mw_invalidate(struct hca *hca, const struct qp_record *qp, uint32_t key)
{
	key_lock(hca);

	const struct key_record *record = find_revocable(&hca->session.arena, qp->pd, key);
	struct mw *mw = record ? key_owner(hca, key, KEY_WINDOW_2) : NULL;
	struct mr *mr = record ? key_owner(hca, key, KEY_INDIRECT) : NULL;

	if (mw)
		unbind(mw);
	if (mr)
		mkey_invalidate(mkey_of(mr), key);
	key_unlock(hca);
	return mw || mr ? IBV_WC_SUCCESS : refuse_as(IBV_WC_MW_BIND_ERR);
}

struct key_record *mw_find_to_invalidate(struct arena *arena, const struct qp_record *qp,
					 uint32_t key)
{
	struct key_record *record = find_revocable(arena, qp->pd, key);

	if (record && key_is_open(load_acquire(&record->state)) && record->qpn &&
	    record->qpn != load_relaxed(&qp->qpn))
		return refuse(NULL, "invalidate: window %#x is bound to QP %#x", key, record->qpn);

	const struct key_layout *layout = record ? translation_layout(arena, record) : NULL;

	if (layout && layout->outlasts_peers)
		return refuse(NULL, "invalidate: mkey %#x lacks mkc.en_rinval", key);
	return record;
}
