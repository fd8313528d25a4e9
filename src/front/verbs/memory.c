/* Domains, address handles, regions, windows and device memory. */
#include "front/verbs/verbs.h"

#include "diag/tracker.h"
#include "hca/dm.h"
#include "hca/qp.h"

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd = NULL;
	int ret = CONTROL(ibv_alloc_pd, to_context(context), pd_create(to_context(context), &pd));

	return as_object(ret, pd);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return as_errno(CONTROL(ibv_dealloc_pd, to_pd(pd), pd_destroy(to_pd(pd))));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct pd *pd = NULL;
	int ret = CONTROL(ibv_alloc_parent_domain, to_context(context),
			  pd_create_parent(to_context(context), attr, &pd));

	return as_object(ret, pd);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct td *td = NULL;
	int ret = CONTROL(ibv_alloc_td, to_context(context),
			  attr->comp_mask ? refuse_comp_mask(attr->comp_mask)
					  : td_create(to_context(context), &td));

	return as_object(ret, td);
}

static int dealloc_td(struct ibv_td *td)
{
	return as_errno(CONTROL(ibv_dealloc_td, container_of(td, struct td, ibv),
				td_destroy(container_of(td, struct td, ibv))));
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	struct pd *pd = NULL;
	int ret = CONTROL(ibv_import_pd, to_context(context),
			  pd_import(to_context(context), pd_handle, &pd));

	return as_object(ret, pd);
}

EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	adapter_lock();
	pd_unimport(to_pd(pd));
	adapter_unlock();
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah = NULL;
	int ret = CONTROL(ibv_create_ah, to_pd(pd), ah_create(to_pd(pd), attr, &ah));

	return as_object(ret, ah);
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
	return as_errno(CONTROL(ibv_destroy_ah, to_ah(ah), ah_destroy(to_ah(ah))));
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct mr *mr = NULL;
	int ret = CONTROL(ibv_reg_mr, to_pd(pd),
			  mr_create(to_pd(pd), addr, length, iova, access, &mr));

	return as_object(ret, mr);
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

static int deregister(struct mr *mr)
{
	if (debug_settings.checks && !object_is_inherited(&mr->object) && mr->record &&
	    mr->record->kind == KEY_REGION)
		tracker_take_memory(mr->record->address, mr->record->length, mr->key,
				    "deregistered");
	return mr_destroy(mr);
}

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return as_errno(CONTROL(ibv_dereg_mr, to_mr(mr), deregister(to_mr(mr))));
}

EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	int ret = CONTROL(
		ibv_rereg_mr, to_mr(mr),
		mr_change(to_mr(mr), flags, pd ? to_pd(pd) : NULL, addr, length, (uint32_t)access));

	/* This code says that the old region is still good. */
	return as_errno(ret) ? IBV_REREG_MR_ERR_INPUT : 0;
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct mr *mr = NULL;
	int ret = CONTROL(ibv_alloc_null_mr, to_pd(pd), mr_create_empty(to_pd(pd), KEY_NULL, &mr));

	return as_object(ret, mr);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *sges, uint32_t count)
{
	return as_errno(
		CALL(ibv_advise_mr, to_pd(pd), mr_advise(to_pd(pd), advice, flags, sges, count)));
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct mr *mr = NULL;
	int ret = CONTROL(ibv_import_mr, to_pd(pd), mr_import(to_pd(pd), mr_handle, &mr));

	return as_object(ret, mr);
}

EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	adapter_lock();
	mr_unimport(to_mr(mr));
	adapter_unlock();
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

static struct ibv_dm *as_dm(int ret, struct dm *dm)
{
	if (!ret) {
		dm->ibv.memcpy_to_dm = copy_to_dm;
		dm->ibv.memcpy_from_dm = copy_from_dm;
	}
	return as_object(ret, dm);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct dm *dm = NULL;
	int ret = CONTROL(ibv_alloc_dm, to_context(context),
			  dm_create(to_context(context), attr, &dm));

	return as_dm(ret, dm);
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	struct dm *dm = NULL;
	int ret = CONTROL(ibv_import_dm, to_context(context),
			  dm_import(to_context(context), dm_handle, &dm));

	return as_dm(ret, dm);
}

EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	adapter_lock();
	dm_unimport(to_dm(dm));
	adapter_unlock();
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	struct mr *mr = NULL;
	int ret = CONTROL(ibv_reg_dm_mr, to_dm(dm),
			  dm_register(to_pd(pd), to_dm(dm), offset, length, access, &mr));

	return as_object(ret, mr);
}

static int free_dm(struct ibv_dm *dm)
{
	return as_errno(CONTROL(ibv_free_dm, to_dm(dm), dm_destroy(to_dm(dm))));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct mw *mw = NULL;
	int ret = CONTROL(ibv_alloc_mw, to_pd(pd), mw_create(to_pd(pd), type, &mw));

	return as_object(ret, mw);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return as_errno(CALL(ibv_bind_mw, to_qp(qp), sq_post_bind(to_qp(qp), to_mw(mw), bind)));
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return as_errno(CONTROL(ibv_dealloc_mw, to_mw(mw), mw_destroy(to_mw(mw))));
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
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
