#include "front/verbs/memory.h"

#include "front/verbs/destroy.h"

#define KNOWN_PARENT_ATTRS \
	(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)

static struct ibv_pd *as_pd(int ret, struct pd_handle *handle, struct ibv_context *context)
{
	return SHOW(ret, handle, context, handle->pd.handle);
}

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd_handle *handle;
	int ret = CREATE(ibv_alloc_pd, to_context(context), handle, pd.object,
			 pd_init(&handle->pd, to_context(context)));

	return as_pd(ret, handle, context);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return DESTROY(ibv_dealloc_pd, to_pd(pd));
}

static int init_parent(struct pd_handle *handle, struct context *context,
		       const struct ibv_parent_domain_init_attr *attr)
{
	bool allocates = attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS;

	if (attr->comp_mask & ~(uint32_t)KNOWN_PARENT_ATTRS ||
	    (allocates && (!attr->alloc || !attr->free)))
		return refuse(
			-EINVAL,
			"a parent domain's comp_mask, %#x, is unknown, or an allocator is missing",
			attr->comp_mask);
	if (allocates) {
		handle->parent.alloc = attr->alloc;
		handle->parent.free = attr->free;
		handle->pd.has_allocator = true;
	}
	if (attr->comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
		handle->parent.pd_context = attr->pd_context;
	return pd_init_parent(&handle->pd, context, to_pd(attr->pd),
			      attr->td ? &to_td(attr->td)->object : NULL);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct pd_handle *handle;
	int ret = CREATE(ibv_alloc_parent_domain, to_context(context), handle, pd.object,
			 init_parent(handle, to_context(context), attr));

	return as_pd(ret, handle, context);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct td_handle *handle;
	int ret = CREATE(ibv_alloc_td, to_context(context), handle, td.object,
			 attr->comp_mask ? refuse_comp_mask(attr->comp_mask)
					 : object_init(&handle->td.object, to_context(context),
						       RESOURCE_TD));

	return SHOW(ret, handle, .context = context);
}

static int dealloc_td(struct ibv_td *td)
{
	return DESTROY(ibv_dealloc_td, to_td(td));
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	struct pd_handle *handle;
	int ret = CREATE(ibv_import_pd, to_context(context), handle, pd.object,
			 pd_init_imported(&handle->pd, to_context(context), pd_handle));

	return as_pd(ret, handle, context);
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	verbs_unimport(&to_pd(pd)->object);
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah_handle *handle;
	int ret = CREATE(ibv_create_ah, to_pd(pd), handle, ah.object,
			 ah_init(&handle->ah, to_pd(pd), attr));

	return SHOW(ret, handle, pd->context, pd);
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	struct context *ours = to_context(context);
	int ret;

	return as_status(
		CONTROL(ibv_init_ah_from_wc, ours,
			(ret = context_enter(ours))
				? ret
				: address_from_completion(ours, port_num, wc, grh, ah_attr)));
}

EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
					    struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr))
		return NULL;
	return ibv_create_ah(pd, &attr);
}

EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return DESTROY(ibv_destroy_ah, to_ah(ah));
}

static struct ibv_mr *as_mr(int ret, struct mr_handle *handle, struct ibv_pd *pd, void *address)
{
	return SHOW(ret, handle, pd->context, pd, address, handle->mr.length, handle->mr.key,
		    handle->mr.key, handle->mr.key);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct mr_handle *handle;
	int ret = CREATE(ibv_reg_mr, to_pd(pd), handle, mr.object,
			 mr_init(&handle->mr, to_pd(pd), (uintptr_t)addr, length, iova, access));

	return as_mr(ret, handle, pd, addr);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				      int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return DESTROY(ibv_dereg_mr, to_mr(mr));
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	struct mr *ours = to_mr(mr);

	/* This code says that the old region is still good. */
	if (as_errno(CONTROL(
		    ibv_rereg_mr, ours,
		    mr_change(ours, flags, to_pd(pd), (uintptr_t)addr, length, (uint32_t)access))))
		return IBV_REREG_MR_ERR_INPUT;
	mr->pd = ours->pd->object.handle;
	mr->addr = to_pointer(ours->record->address);
	mr->length = ours->length;
	return 0;
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct mr_handle *handle;
	int ret = CREATE(ibv_alloc_null_mr, to_pd(pd), handle, mr.object,
			 mr_init_empty(&handle->mr, to_pd(pd), KEY_NULL));

	return as_mr(ret, handle, pd, NULL);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sges, uint32_t count)
{
	return as_errno(
		CALL(ibv_advise_mr, to_pd(pd), mr_advise(to_pd(pd), advice, flags, sges, count)));
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct mr_handle *handle;
	int ret = CREATE(ibv_import_mr, to_pd(pd), handle, mr.object,
			 mr_init_imported(&handle->mr, to_pd(pd), mr_handle));

	return as_mr(ret, handle, pd, NULL);
}

EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	verbs_unimport(&to_mr(mr)->object);
}

static int copy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return as_errno(CALL(ibv_memcpy_to_dm, to_dm(dm),
			     dm_copy(to_dm(dm), offset, (void *)from, length, true)));
}

static int copy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return as_errno(
		CALL(ibv_memcpy_from_dm, to_dm(dm), dm_copy(to_dm(dm), offset, to, length, false)));
}

static struct ibv_dm *as_dm(int ret, struct dm_handle *handle, struct ibv_context *context)
{
	return SHOW(ret, handle, context, copy_to_dm, copy_from_dm, IBV_DM_MASK_HANDLE,
		    handle->dm.handle);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct dm_handle *handle;
	int ret = CREATE(ibv_alloc_dm, to_context(context), handle, dm.object,
			 dm_init(&handle->dm, to_context(context), attr));

	return as_dm(ret, handle, context);
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	struct dm_handle *handle;
	int ret = CREATE(ibv_import_dm, to_context(context), handle, dm.object,
			 dm_init_imported(&handle->dm, to_context(context), dm_handle));

	return as_dm(ret, handle, context);
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	verbs_unimport(&to_dm(dm)->object);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct mr_handle *handle;
	int ret = CREATE(ibv_reg_dm_mr, to_dm(dm), handle, mr.object,
			 dm_register(&handle->mr, to_pd(pd), to_dm(dm), offset, length, access));

	return as_mr(ret, handle, pd, NULL);
}

static int free_dm(struct ibv_dm *dm)
{
	return DESTROY(ibv_free_dm, to_dm(dm));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct mw_handle *handle;
	int ret = CREATE(ibv_alloc_mw, to_pd(pd), handle, mw.object,
			 mw_init(&handle->mw, to_pd(pd), type));

	return SHOW(ret, handle, pd->context, pd, handle->mw.first_key, handle->mw.first_key, type);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return DESTROY(ibv_dealloc_mw, to_mw(mw));
}

void verbs_add_memory_ops(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
	verbs->alloc_dm = alloc_dm;
	verbs->reg_dm_mr = reg_dm_mr;
	verbs->free_dm = free_dm;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
