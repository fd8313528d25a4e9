#include "hca/mw.h"

#include "hca/key.h"
#include "hca/mkey.h"
#include "ipc/explain.h"

#include <inttypes.h>
#include <stdlib.h>

#define TAG_MASK ((1U << KEY_TAG_BITS) - 1)

static bool is_bound(const struct mw *mw)
{
	return key_is_open(load_acquire(&mw->record->state));
}

static void leave_region(struct mw *mw)
{
	list_remove(&mw->mr_node);
	claims_drop_key(&mw->claim_key);
}

static void unbind(struct mw *mw)
{
	uint64_t state = load_relaxed(&mw->record->state);

	if (key_is_open(state)) {
		store_release(&mw->record->state, key_state((uint32_t)state, KEY_FREE));
		visit_quiesce();
	}
	leave_region(mw);
}

int mw_create(struct pd *pd, enum ibv_mw_type type, struct mw **result)
{
	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return refuse(-EINVAL, "type %d is neither 1 nor 2", type);

	struct mw *mw = calloc(1, sizeof(*mw));
	int ret = mw ? object_init(&mw->object, pd->object.context, RESOURCE_MW)
		     : refuse_memory("a window");

	if (ret)
		goto free_mw;
	list_init(&mw->mr_node);
	key_lock();
	mw->record =
		key_create(mw, type == IBV_MW_TYPE_1 ? KEY_WINDOW_1 : KEY_WINDOW_2, &mw->first_key);
	if (mw->record)
		mw->record->pd = pd->ibv.handle;
	key_unlock();
	if (!mw->record) {
		ret = refuse(-ENOMEM, "the process has no key left");
		goto fini_object;
	}
	mw->ibv = (struct ibv_mw){ .context = pd->ibv.context,
				   .pd = &pd->ibv,
				   .rkey = mw->first_key,
				   .handle = key_index(&session.arena, mw->first_key),
				   .type = type };
	object_count_users(&pd->object, 1);
	*result = mw;
	return 0;

fini_object:
	object_fini(&mw->object);
free_mw:
	free(mw);
	return ret;
}

int mw_destroy(struct mw *mw)
{
	if (object_is_inherited(&mw->object))
		return 0;
	key_lock();
	unbind(mw);
	key_destroy(mw->first_key);
	key_unlock();
	object_count_users(&to_pd(mw->ibv.pd)->object, -1);
	object_fini(&mw->object);
	object_free(mw, &mw->object);
	return 0;
}

struct mw_bind mw_describe_bind(const struct mw *mw, uint32_t key,
				const struct ibv_mw_bind_info *info)
{
	return (struct mw_bind){
		.iova = info->addr,
		.length = info->length,
		.key = (mw->first_key & ~TAG_MASK) | (key & TAG_MASK),
		.region_key = info->mr ? to_mr(info->mr)->key : 0,
		.access = info->mw_access_flags,
		.kind = mw->ibv.type == IBV_MW_TYPE_1 ? KEY_WINDOW_1 : KEY_WINDOW_2,
	};
}

/* IBTA 10.6.7.2. Returns the region, or NULL if the window cannot be bound to it. */
static struct mr *check_region(uint32_t pd, const struct mw_bind *bind)
{
	struct mr *mr = key_owner(bind->region_key, KEY_REGION);

	if (!mr || !key_find(&session.arena, bind->region_key))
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

static enum ibv_wc_status bind_locked(const struct qp_record *qp, const struct mw_bind *bind)
{
	struct mw *mw = key_owner(bind->key, bind->kind);
	bool is_type_2 = bind->kind == KEY_WINDOW_2;
	struct mr *mr = NULL;

	if (!mw || mw->record->pd != qp->pd)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: %#x is no window of PD %u", bind->key,
			      qp->pd);
	if (is_type_2 && is_bound(mw))
		return refuse(IBV_WC_MW_BIND_ERR,
			      "bind: a type 2 window must be invalidated first");
	if (is_type_2 && !bind->length)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: a type 2 window cannot be empty");
	if (!is_type_2 && bind->access & IBV_ACCESS_ZERO_BASED)
		return refuse(IBV_WC_MW_BIND_ERR, "bind: a type 1 window cannot be zero-based");
	if (bind->length && !(mr = check_region(qp->pd, bind)))
		return refuse_as(IBV_WC_MW_BIND_ERR);

	struct key_record *record = mw->record;

	unbind(mw);
	if (mr) {
		record->iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->iova;
		record->length = bind->length;
		record->address = mr->record->address + (bind->iova - mr->record->iova);
		record->access = bind->access & REMOTE_ACCESS;
		record->qpn = is_type_2 ? load_relaxed(&qp->qpn) : 0;
		list_append(&mr->windows, &mw->mr_node);
		mr_open_key(mr, &mw->claim_key, record, bind->key);
	} else {
		store_release(&record->state, key_state(bind->key, KEY_FREE));
	}
	return IBV_WC_SUCCESS;
}

enum ibv_wc_status mw_bind(const struct qp_record *qp, const struct mw_bind *bind)
{
	key_lock();

	enum ibv_wc_status status = bind_locked(qp, bind);

	key_unlock();
	return status;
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

enum ibv_wc_status mw_invalidate(const struct qp_record *qp, uint32_t key)
{
	key_lock();

	const struct key_record *record = find_revocable(&session.arena, qp->pd, key);
	struct mw *mw = record ? key_owner(key, KEY_WINDOW_2) : NULL;
	struct mr *mr = record ? key_owner(key, KEY_INDIRECT) : NULL;

	if (mw)
		unbind(mw);
	if (mr && mr->mkey)
		mkey_invalidate(mr->mkey, key);
	key_unlock();
	return mw || mr ? IBV_WC_SUCCESS : refuse_as(IBV_WC_MW_BIND_ERR);
}

struct key_record *mw_find_to_invalidate(struct arena *arena, const struct qp_record *qp,
					 uint32_t key)
{
	struct key_record *record = find_revocable(arena, qp->pd, key);

	if (record && key_is_open(load_acquire(&record->state)) && record->qpn &&
	    record->qpn != load_relaxed(&qp->qpn))
		return refuse(NULL, "invalidate: window %#x is bound to QP %#x", key, record->qpn);
	return record;
}

bool mw_any_bound(struct mr *mr)
{
	list_for_each(struct mw, mw, &mr->windows, mr_node) {
		if (is_bound(mw))
			return true;
		leave_region(mw);
	}
	return false;
}
