#include "core/mr.h"

#include "core/cq.h"
#include "core/key.h"
#include "core/mw.h"
#include "shm/explain.h"

#include <stdlib.h>

#define KNOWN_ACCESS                                                                           \
	(IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED | \
	 IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

static int check_request(uint64_t address, size_t length, uint64_t iova, uint32_t access)
{
	if (access & ~(uint32_t)KNOWN_ACCESS)
		return refuse(-EINVAL, "ibv_reg_mr: unknown access flags %#x",
			      access & ~(uint32_t)KNOWN_ACCESS);
	if (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return refuse(-EINVAL,
			      "ibv_reg_mr: remote write and atomic access need local write");
	if (access & IBV_ACCESS_ON_DEMAND)
		return refuse(-EOPNOTSUPP, "ibv_reg_mr: the device has no on-demand paging");
	if (address + length < address || (length && iova + (length - 1) < iova))
		return refuse(-EINVAL, "ibv_reg_mr: %zu bytes wrap around the address space",
			      length);
	return 0;
}

static int publish(struct mr *mr, uint64_t iova, uint32_t access)
{
	key_lock();

	struct key_record *record = key_create(mr, KEY_REGION, &mr->key);

	if (record) {
		record->iova = iova;
		record->length = mr->ibv.length;
		record->address = (uintptr_t)mr->ibv.addr;
		record->pd = mr->ibv.pd->handle;
		record->access = access | ACCESS_AS_LKEY;
		record->qpn = 0;
		record->extent = mr->pages.extent;
		record->verdict = (uint8_t)mr->pages.verdict;
		record->device = (uint8_t)mr->object.context->device;
		store_relaxed(&record->receives, false);
		store_release(&record->state, key_state(mr->key, KEY_VALID));
		mr->record = record;
		mr->ibv.handle = key_index(&session.arena, mr->key);
		mr->ibv.lkey = mr->ibv.rkey = mr->key;
	}
	key_unlock();
	return record ? 0 : refuse(-ENOMEM, "ibv_reg_mr: the process has no key left");
}

int mr_create(struct pd *pd, void *address, size_t length, uint64_t iova, uint32_t access,
	      struct mr **result)
{
	if (access & IBV_ACCESS_ZERO_BASED)
		iova = 0;

	int ret = check_request((uintptr_t)address, length, iova, access);

	if (ret)
		return ret;

	struct mr *mr = calloc(1, sizeof(*mr));

	ret = mr ? object_init(&mr->object, pd->object.context, RESOURCE_MR) : -ENOMEM;
	if (ret)
		goto free_mr;
	mr->ibv = (struct ibv_mr){
		.context = pd->ibv.context, .pd = &pd->ibv, .addr = address, .length = length
	};
	list_init(&mr->windows);
	ret = pages_claim(&mr->pages, (uintptr_t)address, length, access);
	if (ret)
		goto fini_object;
	ret = publish(mr, iova, access & ~(uint32_t)IBV_ACCESS_OPTIONAL_RANGE);
	if (ret)
		goto release_pages;
	pd->object.users++;
	*result = mr;
	return 0;

release_pages:
	pages_release(&mr->pages);
fini_object:
	object_fini(&mr->object);
free_mr:
	free(mr);
	return ret;
}

int mr_destroy(struct mr *mr)
{
	if (object_is_inherited(&mr->object))
		return 0;

	/* Small messages wait in the CQ's lanes. Datagrams there have not been accepted yet. */
	bool receives = load_relaxed(&mr->record->receives);

	if (receives)
		cq_drain_all();
	key_lock();

	bool busy = mw_any_bound(mr);

	if (!busy)
		store_release(&mr->record->state, key_state(mr->key, KEY_CLOSING));
	key_unlock();
	if (busy)
		return refuse(-EBUSY, "ibv_dereg_mr: a memory window is bound to the region");

	if (receives)
		session.arena.header->receive_keys_closed++;
	visit_quiesce();
	if (receives)
		cq_drain_all();
	key_lock();
	key_destroy(mr->key);
	key_unlock();
	pages_release(&mr->pages);
	to_pd(mr->ibv.pd)->object.users--;
	object_fini(&mr->object);
	free(mr);
	return 0;
}
