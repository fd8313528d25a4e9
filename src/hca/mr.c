#include "hca/mr.h"

#include "hca/key.h"
#include "hca/memlock.h"
#include "hca/mkey.h"
#include "hca/mw.h"
#include "hca/sharing.h"
#include "ipc/explain.h"
#include "mem/own.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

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

struct pinned {
	struct claim claim;
	uint64_t charged_bytes;
};

static int claim(const struct key_record *wanted, struct claim **result)
{
	uint64_t length = wanted->length;
	int ret = mr_check_access(wanted->access);

	if (ret)
		return ret;
	if (wanted->address + length < length ||
	    (length && wanted->iova + (length - 1) < wanted->iova))
		return refuse(-EINVAL, "%" PRIu64 " bytes wrap around the address space", length);

	int64_t charged = memlock_charge(wanted->address, length, wanted->access);

	if (charged < 0)
		return (int)charged;

	struct pinned *pinned = malloc(sizeof(*pinned));

	ret = pinned ? pages_claim(&pinned->claim, wanted->address, length, wanted->access)
		     : refuse_memory("a region");
	if (ret) {
		memlock_refund((uint64_t)charged);
		free(pinned);
		return ret;
	}
	pinned->charged_bytes = (uint64_t)charged;
	*result = &pinned->claim;
	return 0;
}

static void release(struct claim *pages)
{
	if (!pages)
		return;

	struct pinned *pinned = container_of(pages, struct pinned, claim);

	pages_release(pages);
	memlock_refund(pinned->charged_bytes);
	free(pinned);
}

void mr_open_key(struct mr *mr, struct claim_key *link, struct key_record *record, uint32_t key)
{
	if (mr->pages) {
		claims_open_key(mr->pages, link, record, key);
		return;
	}
	record->extent = mr->record->extent;
	record->holes = 0;
	record->marks = 0;
	store_release(&record->state, key_state(key, KEY_SPECIAL));
}

/* Needs key_lock(). */
static void publish(struct mr *mr, const struct key_record *wanted)
{
	struct key_record *record = mr->record;

	record->iova = wanted->iova;
	record->length = wanted->length;
	record->address = wanted->address;
	record->pd = mr->ibv.pd->handle;
	record->access = (wanted->access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE) | ACCESS_AS_LKEY;
	record->qpn = 0;
	record->extent = wanted->extent;
	record->verdict = 0;
	record->device = (uint16_t)mr->object.context->device;
	if (record->kind != KEY_INDIRECT)
		mr_open_key(mr, &mr->claim_key, record, mr->key);
}

static int make_handle(struct pd *pd, uint64_t address, uint64_t length, struct mr **result)
{
	struct mr *mr = calloc(1, sizeof(*mr));
	int ret = mr ? object_init(&mr->object, pd->object.context, RESOURCE_MR)
		     : refuse_memory("a region");

	if (ret) {
		free(mr);
		return ret;
	}
	mr->ibv = (struct ibv_mr){ pd->ibv.context, &pd->ibv, to_pointer(address), length };
	list_init(&mr->windows);
	object_count_users(&pd->object, 1);
	*result = mr;
	return 0;
}

static void free_handle(struct mr *mr)
{
	release(mr->pages);
	if (mr->mkey)
		mkey_free(mr->mkey);
	if (mr->memory)
		object_count_users(mr->memory, -1);
	object_count_users(&to_pd(mr->ibv.pd)->object, -1);
	object_fini(&mr->object);
	object_free(mr, &mr->object);
}

static int create(struct pd *pd, const struct key_record *wanted, struct mr **result)
{
	struct mr *mr;
	int ret = make_handle(pd, wanted->address, wanted->length, &mr);

	if (ret)
		return ret;
	if (wanted->kind != KEY_REGION || wanted->extent || !(ret = claim(wanted, &mr->pages))) {
		key_lock();
		mr->record = key_create(mr, wanted->kind, &mr->key);
		if (mr->record)
			publish(mr, wanted);
		key_unlock();
		ret = mr->record ? 0 : refuse(-ENOMEM, "the process has no key left");
	}
	if (ret) {
		free_handle(mr);
		return ret;
	}
	mr->ibv.handle = mr->ibv.lkey = mr->ibv.rkey = mr->key;
	*result = mr;
	return 0;
}

int mr_create(struct pd *pd, void *address, size_t length, uint64_t iova, uint32_t access,
	      struct mr **result)
{
	return create(pd,
		      &(struct key_record){ .iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova,
					    .length = length,
					    .address = (uintptr_t)address,
					    .access = access,
					    .kind = KEY_REGION },
		      result);
}

/* Its spans come out indirect, with the memory's key. */
int mr_create_over(struct pd *pd, struct ibv_sge part, uint32_t access, struct mr **result)
{
	int ret = mr_check_access(access);

	return ret ? ret
		   : create(pd,
			    &(struct key_record){ .length = part.length,
						  .address = part.addr,
						  .access = access,
						  .extent = part.lkey,
						  .kind = KEY_REGION },
			    result);
}

int mr_create_empty(struct pd *pd, enum key_kind kind, struct mr **result)
{
	return create(pd,
		      &(struct key_record){ .length = SIZE_MAX,
					    .access = IBV_ACCESS_LOCAL_WRITE,
					    .kind = (uint8_t)kind },
		      result);
}

/* Afterwards nothing touches the memory. */
static int close_key(struct mr *mr)
{
	key_lock();

	uint32_t key = (uint32_t)load_relaxed(&mr->record->state);
	bool busy = mw_any_bound(mr);

	if (!busy) {
		claims_drop_key(&mr->claim_key);
		store_release(&mr->record->state, key_state(key, KEY_FREE));
	}
	key_unlock();
	if (busy)
		return refuse(-EBUSY, "a memory window is bound to region %#x", mr->key);
	visit_quiesce();
	return 0;
}

int mr_destroy(struct mr *mr)
{
	if (object_is_inherited(&mr->object))
		return 0;

	int ret = mr->record ? close_key(mr) : sharing_revoke(mr->key);

	if (ret)
		return ret;
	if (mr->record) {
		key_note_end(&session.arena, mr->key);
		key_unlist(mr->key);
	}
	free_handle(mr);
	return 0;
}

int mr_change(struct mr *mr, int flags, struct pd *pd, void *address, size_t length,
	      uint32_t access)
{
	int ret = object_check(&mr->object);

	if (ret)
		return ret;
	if (!flags || flags & ~IBV_REREG_MR_FLAGS_SUPPORTED || !mr->pages || mr->memory)
		return refuse(-EINVAL,
			      "flags %#x are unknown, or the region is not of this "
			      "process's memory",
			      (unsigned)flags);
	if (!(flags & IBV_REREG_MR_CHANGE_PD))
		pd = to_pd(mr->ibv.pd);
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
		wanted.iova = wanted.address = (uintptr_t)address;
		wanted.length = length;
	}
	if (wanted.access & IBV_ACCESS_ZERO_BASED)
		wanted.iova = 0;
	if ((ret = claim(&wanted, &pages)))
		return ret;
	if ((ret = close_key(mr))) {
		release(pages);
		return ret;
	}
	object_count_users(&to_pd(mr->ibv.pd)->object, -1);
	object_count_users(&pd->object, 1);
	mr->ibv.pd = &pd->ibv;
	mr->ibv.addr = to_pointer(wanted.address);
	mr->ibv.length = wanted.length;
	mr->pages = pages;
	key_lock();
	publish(mr, &wanted);
	key_unlock();
	release(old_pages);
	return 0;
}

int mr_advise(const struct pd *pd, uint32_t advice, uint32_t flags, const struct ibv_sge *sges,
	      uint32_t count)
{
	enum { PREFETCH_NO_FAULT = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE + 1 };
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct key_use use = { pd->ibv.handle,
			       .access = ACCESS_AS_LKEY | (writes ? IBV_ACCESS_LOCAL_WRITE : 0) };

	if (advice > PREFETCH_NO_FAULT)
		return refuse(-EOPNOTSUPP, "advice %u is unknown", advice);
	if (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH || !session.id)
		return refuse(-EINVAL, "flags %#x are unknown, or the process has no region",
			      flags);
	for (const struct ibv_sge *sge = sges; sge < sges + count; sge++) {
		const struct key_record *record = key_find(&session.arena, sge->lkey);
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
			key_explain(&session.arena, verdict, use, *sge, "lkey");
			return refuse_as(verdict < KEY_OUT_OF_RANGE ? -EPERM : -EFAULT);
		}
	}
	return 0;
}

int mr_import(struct pd *pd, uint32_t handle, struct mr **result)
{
	struct key_record found;
	int ret = sharing_find(pd->object.context, handle, KEY_REGION, &found);

	if (!ret && found.pd != pd->ibv.handle)
		ret = refuse(-EINVAL, "region %#x is of PD %u, not %u", handle, found.pd,
			     pd->ibv.handle);
	if (ret || (ret = make_handle(pd, 0, found.length, result)))
		return ret;
	(*result)->ibv.handle = (*result)->ibv.lkey = (*result)->ibv.rkey = (*result)->key = handle;
	return 0;
}

void mr_unimport(struct mr *mr)
{
	if (object_is_inherited(&mr->object))
		return;
	if (!mr->record)
		free_handle(mr);
	else if (!key_find(&session.arena, mr->key))
		mr_destroy(mr);
}
