#include "hca/mr.h"

#include "hca/sharing.h"
#include "mem/own.h"

#define KNOWN_ACCESS                                                                           \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

int mr_check_access(uint32_t access)
{
	if (access & ~(uint32_t)KNOWN_ACCESS)
		return refuse(-EINVAL, "a region has unknown access flags %#x",
			      access & ~(uint32_t)KNOWN_ACCESS);
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(-EINVAL,
			      "a region's remote write and atomic access need local write");
	return 0;
}

static int claim(struct hca *hca, const struct key_record *wanted, struct claim **result)
{
	uint64_t length = wanted->length;
	int ret = mr_check_access(wanted->access);

	if (ret)
		return ret;
	if (wanted->address + length < length ||
	    (length && wanted->iova + (length - 1) < wanted->iova))
		return refuse(-EINVAL, "%" PRIu64 " bytes wrap around the address space", length);
	return hca->memory->pin(wanted, result);
}

void mr_open_key(struct mr *mr, struct claim_key *link, struct key_record *record, uint32_t key)
{
	if (mr->pages) {
		mr->object.hca->memory->open_key(mr->pages, link, record, key);
		return;
	}
	record->extent = mr->record->extent;
	record->holes = 0;
	record->marks = 0;
	store_release(&record->state, key_state(key, KEY_SPECIAL));
}

void mr_drop_binding(struct hca *hca, struct binding *binding)
{
	list_remove(&binding->node);
	hca->memory->drop_key(&binding->claim_key);
}

/* Needs key_lock(). */
static void publish(struct mr *mr, const struct key_record *wanted)
{
	struct key_record *record = mr->record;

	record->iova = wanted->iova;
	record->length = mr->length = wanted->length;
	record->address = wanted->address;
	record->pd = mr->pd->handle;
	record->access = (wanted->access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE) | ACCESS_AS_LKEY;
	record->qpn = 0;
	record->extent = wanted->extent;
	record->verdict = 0;
	record->device = (uint16_t)mr->object.context->device;
	if (record->kind != KEY_INDIRECT)
		mr_open_key(mr, &mr->claim_key, record, mr->key);
}

static int enlist(struct mr *mr, struct pd *pd)
{
	int ret = object_init(&mr->object, pd->object.context, RESOURCE_MR);

	if (ret)
		return ret;
	mr->pd = pd;
	list_init(&mr->windows);
	object_count_users(&pd->object, 1);
	return 0;
}

static void delist(struct mr *mr)
{
	if (mr->pages)
		mr->object.hca->memory->unpin(mr->pages);
	if (mr->memory)
		object_count_users(mr->memory, -1);
	object_count_users(&mr->pd->object, -1);
	object_fini(&mr->object);
}

static int init(struct mr *mr, struct pd *pd, const struct key_record *wanted)
{
	struct hca *hca = pd->object.hca;
	int ret = enlist(mr, pd);

	if (ret)
		return ret;
	if (wanted->kind != KEY_REGION || wanted->extent ||
	    !(ret = claim(hca, wanted, &mr->pages))) {
		key_lock(hca);
		mr->record = key_create(hca, mr, wanted->kind, &mr->key);
		if (mr->record)
			publish(mr, wanted);
		key_unlock(hca);
		ret = mr->record ? 0 : refuse(-ENOMEM, "the process has no key left");
	}
	if (ret)
		delist(mr);
	else if (debug_watches_memory())
		hca->debug->registered(mr);
	return ret;
}

int mr_init(struct mr *mr, struct pd *pd, uint64_t address, uint64_t length, uint64_t iova,
	    uint32_t access)
{
	return init(mr, pd,
		    &(struct key_record){ .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
					  .length = length,
					  .address = address,
					  .access = access,
					  .kind = KEY_REGION });
}

/* Its spans come out indirect, with the memory's key. */
int mr_init_over(struct mr *mr, struct pd *pd, struct ibv_sge part, uint32_t access)
{
	return mr_check_access(access)
		       ?: init(mr, pd,
			       &(struct key_record){ .length = part.length,
						     .address = part.addr,
						     .access = access,
						     .extent = part.lkey,
						     .kind = KEY_REGION });
}

int mr_init_empty(struct mr *mr, struct pd *pd, enum key_kind kind)
{
	return init(mr, pd,
		    &(struct key_record){ .length = SIZE_MAX,
					  .access = IBV_ACCESS_LOCAL_WRITE,
					  .kind = (uint8_t)kind });
}

int mr_init_imported(struct mr *mr, struct pd *pd, uint32_t handle)
{
	struct key_record found;
	int ret = sharing_find(pd->object.context, handle, KEY_REGION, &found);

	if (ret)
		return ret;
	if (found.pd != pd->handle)
		return refuse(-EINVAL, "region %#x is of PD %u, not %u", handle, found.pd,
			      pd->handle);
	mr->key = handle;
	mr->length = found.length;
	return enlist(mr, pd);
}

/* Needs key_lock(). Forgets the windows that have been invalidated. */
static bool has_bound_window(struct mr *mr)
{
	list_for_each(struct binding, binding, &mr->windows, node) {
		if (key_is_open(load_acquire(&binding->record->state)))
			return true;
		mr_drop_binding(mr->object.hca, binding);
	}
	return false;
}

/* Afterwards nothing touches the memory. */
static int close_key(struct mr *mr)
{
	struct hca *hca = mr->object.hca;

	key_lock(hca);

	uint32_t key = (uint32_t)load_relaxed(&mr->record->state);
	bool busy = has_bound_window(mr);

	if (!busy) {
		hca->memory->drop_key(&mr->claim_key);
		store_release(&mr->record->state, key_state(key, KEY_FREE));
	}
	key_unlock(hca);
	if (busy)
		return refuse(-EBUSY, "a memory window is bound to region %#x", mr->key);
	visit_quiesce(&hca->session);
	return 0;
}

int mr_fini(struct mr *mr)
{
	int ret = mr->record ? close_key(mr) : 0;

	if (ret)
		return ret;
	if (mr->record) {
		key_note_end(&mr->object.hca->session.arena, mr->key);
		key_unlist(mr->object.hca, mr->key);
	}
	delist(mr);
	return 0;
}

void mr_move(struct mr *mr, struct pd *pd)
{
	object_count_users(&mr->pd->object, -1);
	object_count_users(&pd->object, 1);
	mr->pd = pd;
	mr->record->pd = pd->handle;
}

int mr_change(struct mr *mr, int flags, struct pd *pd, uint64_t address, uint64_t length,
	      uint32_t access)
{
	struct hca *hca = mr->object.hca;
	int ret = object_check(&mr->object);

	if (ret)
		return ret;
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || !mr->pages || mr->memory)
		return refuse(-EINVAL,
			      "flags %#x are unknown, or the region is not of this "
			      "process's memory",
			      (unsigned)flags);
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = mr->pd;
	if (!pd || pd->object.context != mr->object.context)
		return refuse(-EINVAL, "the PD is of another context");

	const struct key_record *old = mr->record;
	struct key_record wanted = { .iova = old->iova,
				     .length = old->length,
				     .address = old->address,
				     .access = flags & IBV_REREG_MR_CHANGE_ACCESS
						       ? access
						       : old->access & ~ACCESS_AS_LKEY };
	struct claim *pages, *old_pages = mr->pages;

	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		if (!length)
			return refuse(-EINVAL, "the new length is 0");
		wanted.iova = wanted.address = address;
		wanted.length = length;
	}
	if (wanted.access & IBV_ACCESS_ZERO_BASED)
		wanted.iova = 0;
	if ((ret = claim(hca, &wanted, &pages)))
		return ret;
	if ((ret = close_key(mr))) {
		hca->memory->unpin(pages);
		return ret;
	}
	mr_move(mr, pd);
	mr->pages = pages;
	key_lock(hca);
	publish(mr, &wanted);
	key_unlock(hca);
	hca->memory->unpin(old_pages);
	if (debug_watches_memory())
		hca->debug->registered(mr);
	return 0;
}

int mr_advise(const struct pd *pd, uint32_t advice, uint32_t flags, const struct ibv_sge *sges,
	      uint32_t count)
{
	enum { PREFETCH_NO_FAULT = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE + 1 };
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct key_use use = { pd->handle,
			       .access = ACCESS_AS_LKEY | (writes ? IBV_ACCESS_LOCAL_WRITE : 0) };

	if (advice > PREFETCH_NO_FAULT)
		return refuse(-EOPNOTSUPP, "advice %u is unknown", advice);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH || !pd->object.hca->session.id)
		return refuse(-EINVAL, "flags %#x are unknown, or the process has no region",
			      flags);
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		const struct key_record *record =
			key_find(&pd->object.hca->session.arena, sge->lkey);
		struct span span;

		if (!record || !(record->access & IBV_ACCESS_ON_DEMAND))
			return refuse(record ? -EINVAL : -ENOENT,
				      "lkey %#x is not of a region that is paged on "
				      "demand",
				      sge->lkey);

		enum key_verdict verdict = key_check_use(record, use, *sge, &span);

		/* Only a caller that waits for the pages learns that they are missing. */
		if (!verdict && advice != PREFETCH_NO_FAULT && span.length &&
		    !own_populate(span.address, span.address + span.length, writes) && flags)
			verdict = KEY_NOT_MAPPED;
		if (verdict) {
			key_explain(&pd->object.hca->session.arena, verdict, use, *sge, "lkey");
			return refuse_as(verdict < KEY_OUT_OF_RANGE ? -EPERM : -EFAULT);
		}
	}
	return 0;
}
