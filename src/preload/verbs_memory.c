/* Protection domains, address handles, regions and windows. */
#include "preload/verbs.h"

#include "core/qp.h"

EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct pd *pd = NULL;
	int ret = LOCKED(pd_create(to_context(context), &pd));

	return as_object(ret, pd);
}

EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return as_errno(LOCKED(pd_destroy(to_pd(pd))));
}

EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct ah *ah = NULL;
	int ret = LOCKED(ah_create(to_pd(pd), attr, &ah));

	return as_object(ret, ah);
}

EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			       struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	int ret = LOCKED(context_enter(to_context(context)));

	return as_status(
		ret ? ret
		    : address_from_completion(to_context(context), port_num, wc, grh, ah_attr));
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
	return as_errno(LOCKED(ah_destroy(to_ah(ah))));
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				       unsigned int access)
{
	struct mr *mr = NULL;
	int ret = LOCKED(mr_create(to_pd(pd), addr, length, iova, access, &mr));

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

EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return as_errno(LOCKED(mr_destroy(to_mr(mr))));
}

/* The stock function would read its own fields behind the region. */
EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
			int access)
{
	(void)mr, (void)flags, (void)pd, (void)addr, (void)length, (void)access;
	as_errno(refuse(-EOPNOTSUPP, "ibv_rereg_mr: the device cannot re-register"));
	return IBV_REREG_MR_ERR_INPUT;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct mw *mw = NULL;
	int ret = LOCKED(mw_create(to_pd(pd), type, &mw));

	return as_object(ret, mw);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return as_errno(sq_post_bind(to_qp(qp), to_mw(mw), bind));
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return as_errno(LOCKED(mw_destroy(to_mw(mw))));
}

void verbs_add_memory_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
