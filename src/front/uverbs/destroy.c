#include "front/uverbs/destroy.h"

#include "diag/lifetimes.h"
#include "front/uverbs/devx_events.h"
#include "front/uverbs/events.h"
#include "hca/sharing.h"
#include "util/owned.h"

/* Returns 0 or an errno. */
static int destroy_ibv(const struct uobject *object)
{
	void *ibv = object->ibv;

	switch (object->kind) {
	case U_PD:
		return ibv_dealloc_pd(ibv);
	case U_MR:
		return ibv_dereg_mr(ibv);
	case U_DM:
		return ibv_free_dm(ibv);
	case U_MW:
		return ibv_dealloc_mw(ibv);
	case U_AH:
		return ibv_destroy_ah(ibv);
	case U_XRCD:
		return ibv_close_xrcd(ibv);
	case U_CQ:
		return ibv_destroy_cq(ibv);
	case U_SRQ:
		return ibv_destroy_srq(ibv);
	case U_QP:
		return ibv_destroy_qp(ibv);
	case U_WQ:
		return ibv_destroy_wq(ibv);
	case U_TABLE:
		return ibv_destroy_rwq_ind_table(ibv);
	case U_FLOW:
		return ibv_destroy_flow(ibv);
	case U_COUNTERS:
		return ibv_destroy_counters(ibv);
	case U_CHANNEL:
		return ibv_destroy_comp_channel(ibv);
	default:
		return 0;
	}
}

int uobject_destroy(struct uobject *object, struct ib_uverbs_destroy_cq_resp *reported)
{
	int ret = object->fw ? fw_check_unused(object->fw) : 0;

	/* --check has said that libibverbs would wait for ever, and lets it go on. */
	if (!ret && reported && object->fw && object->ibv && object->fw->core &&
	    !lifetimes_may_await_events(object->fw->core)) {
		struct ib_uverbs_destroy_cq_resp done = uverbs_acknowledged(object);

		object->completion_events = done.comp_events_reported;
		object->async_events = done.async_events_reported;
	}

	if (ret || (object->ibv && (ret = -destroy_ibv(object))) ||
	    (object->fw && (ret = LOCKED(fw_destroy(object->fw)))))
		return ret;
	if (reported)
		*reported = (struct ib_uverbs_destroy_cq_resp){ object->completion_events,
								object->async_events };
	devx_events_forget(object);
	uobject_free(object);
	return 0;
}

/* ---- With the device ---- */

/* The newest go first, and what is still in use waits for the next round. */
static void destroy_firmware_objects(struct ufile *file)
{
	for (bool has_gone = true; has_gone;) {
		has_gone = false;
		for (struct list *node = file->objects.prev, *before; node != &file->objects;
		     node = before) {
			struct uobject *object = container_of(node, struct uobject, node);

			before = node->prev;
			has_gone |= object->fw && !object->ibv && !uobject_destroy(object, NULL);
		}
	}
}

/* Those with a descriptor of their own last until that is closed. */
static void close_device(struct ufile *file)
{
	destroy_firmware_objects(file);
	list_for_each(struct uobject, object, &file->objects, node)
		if (object->kind == U_ASYNC_EVENTS)
			owned_give_up(object->fd);
	if (file->ibv)
		ibv_close_device(file->ibv);
	list_for_each(struct uobject, object, &file->objects, node) {
		if (object->kind >= U_CHANNEL && object->fd >= 0) {
			list_remove(&object->node);
			object->file = NULL;
			continue;
		}
		if (object->kind != U_CHANNEL)
			object->ibv = NULL;
		if (uobject_destroy(object, NULL))
			uobject_free(object);
	}
	if (file->transport_domain)
		LOCKED(fw_destroy(file->transport_domain));
	free(file);
}

void uobject_note_close(struct uobject *object)
{
	if (object->kind == U_DEVICE && !object->file->is_mapped) {
		close_device(object->file);
		return;
	}
	owned_give_up(object->fd);
	uobject_drop_fd(object);
	if (object->kind == U_DEVICE)
		return;
	if (object->kind != U_CHANNEL || !((struct ibv_comp_channel *)object->ibv)->refcnt)
		uobject_destroy(object, NULL);
}

/* ---- By a method, whose handle is libibverbs' first attribute or libmlx5's ---- */

static int destroy_kind(struct ucall *call, enum uobject_kind kind)
{
	struct uobject *object = uobject_find(
		call->file, kind,
		ucall_handle(call, ucall_attr(call, 0) ? 0 : MLX5_IB_ATTR_DESTROY_FLOW_HANDLE));
	struct ib_uverbs_destroy_cq_resp reported;
	int ret = object ? uobject_destroy(object, &reported) : refuse_as(-ENOENT);

	if (!ret && kind == U_CQ)
		GIVE(call, UVERBS_ATTR_DESTROY_CQ_RESP, reported);
	else if (!ret)
		GIVE(call, UVERBS_ATTR_DESTROY_QP_RESP, reported.async_events_reported);
	return ret;
}

/* Nothing tells the kernel's side when a program unimports a region that another has destroyed. */
static int destroy_after_regions(struct ucall *call, enum uobject_kind kind)
{
	list_for_each(struct uobject, object, &call->file->objects, node) {
		struct mr *mr = object->kind == U_MR ? to_mr(object->ibv) : NULL;

		if (mr && !object_is_inherited(&mr->object) &&
		    !key_find(&process_session->arena, mr->key)) {
			ibv_unimport_mr(object->ibv);
			uobject_free(object);
		}
	}
	return destroy_kind(call, kind);
}

static int revoke_imported(struct context *context, uint32_t handle)
{
	struct key_record found;
	int ret = sharing_find(context, handle, KEY_REGION, &found);

	if (!ret)
		sharing_revoke(context->session, handle);
	return ret;
}

static int destroy_region(struct ucall *call)
{
	uint32_t handle = (uint32_t)ucall_handle(call, UVERBS_ATTR_DESTROY_MR_HANDLE);

	return uobject_find(call->file, U_MR, handle)
		       ? destroy_kind(call, U_MR)
		       : LOCKED(revoke_imported(ucall_context(call), handle));
}

#define DESTROYER(name, how)                          \
	static int destroy_##name(struct ucall *call) \
	{                                             \
		return how(call, U_##name);           \
	}

/* clang-format off */
DESTROYER(PD, destroy_after_regions) DESTROYER(DM, destroy_after_regions)
DESTROYER(MW, destroy_kind) DESTROYER(AH, destroy_kind) DESTROYER(XRCD, destroy_kind)
DESTROYER(CQ, destroy_kind) DESTROYER(SRQ, destroy_kind) DESTROYER(QP, destroy_kind)
DESTROYER(WQ, destroy_kind) DESTROYER(TABLE, destroy_kind) DESTROYER(FLOW, destroy_kind)
DESTROYER(COUNTERS, destroy_kind) DESTROYER(MATCHER, destroy_kind) DESTROYER(DEVX, destroy_kind)
DESTROYER(UMEM, destroy_kind) DESTROYER(UAR, destroy_kind)

#define ENTRY(object, id, name, verb) { object, id, destroy_##name, VERB_##verb, MAKES_NOTHING, 2, 1 }

const struct method destroy_methods[] = {
	ENTRY(UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY, PD, ibv_dealloc_pd),
	{ UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY, destroy_region, VERB_ibv_dereg_mr, MAKES_NOTHING, 2, 1 },
	ENTRY(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_FREE, DM, ibv_free_dm),
	ENTRY(UVERBS_OBJECT_MW, UVERBS_METHOD_MW_DESTROY, MW, ibv_dealloc_mw),
	ENTRY(UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY, AH, ibv_destroy_ah),
	ENTRY(UVERBS_OBJECT_XRCD, UVERBS_METHOD_XRCD_DESTROY, XRCD, ibv_close_xrcd),
	ENTRY(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, CQ, ibv_destroy_cq),
	ENTRY(UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY, SRQ, ibv_destroy_srq),
	ENTRY(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, QP, ibv_destroy_qp),
	ENTRY(UVERBS_OBJECT_WQ, UVERBS_METHOD_WQ_DESTROY, WQ, ibv_destroy_wq),
	ENTRY(UVERBS_OBJECT_RWQ_IND_TBL, UVERBS_METHOD_RWQ_IND_TBL_DESTROY, TABLE,
	      ibv_destroy_rwq_ind_table),
	ENTRY(UVERBS_OBJECT_FLOW, UVERBS_METHOD_FLOW_DESTROY, FLOW, ibv_destroy_flow),
	ENTRY(UVERBS_OBJECT_FLOW, MLX5_IB_METHOD_DESTROY_FLOW, FLOW, ibv_destroy_flow),
	ENTRY(UVERBS_OBJECT_COUNTERS, UVERBS_METHOD_COUNTERS_DESTROY, COUNTERS,
	      ibv_destroy_counters),
	ENTRY(MLX5_IB_OBJECT_FLOW_MATCHER, MLX5_IB_METHOD_FLOW_MATCHER_DESTROY, MATCHER,
	      ibv_destroy_flow),
	ENTRY(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY, DEVX,
	      mlx5dv_devx_obj_destroy),
	ENTRY(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG, UMEM,
	      mlx5dv_devx_obj_destroy),
	ENTRY(MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, UAR, ibv_close_device),
	{ 0 },
};
/* clang-format on */
