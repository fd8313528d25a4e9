/* The methods for domains, address handles, regions, windows and device memory. */
#include "front/uverbs/call.h"
#include "hca/sharing.h"

static int show_pd(struct uobject *object)
{
	scoped_hca_lock(&process_hca);
	object->fw = fw_show_pd(&process_firmware, to_pd(object->ibv));
	return object->fw ? uobject_set_key(object, to_pd(object->ibv)->handle)
			  : refuse_as(-ENOMEM);
}

static int allocate_pd(struct ucall *call)
{
	int ret = ucall_keep(call, ibv_alloc_pd(call->file->ibv)) ?: show_pd(call->made);

	if (ret)
		return ret;
	RESPOND(call, alloc_pd, call->made->handle);
	GIVE(call, UVERBS_ATTR_UHW_OUT, call->made->fw->number);
	return 0;
}

/* Finds one that this file has made or imported, or else imports it. */
static int import(struct ucall *call, enum uobject_kind kind, uint32_t handle,
		  struct uobject **object)
{
	if ((*object = uobject_find(call->file, kind, handle)))
		return 0;
	if (!(*object = call->made = uobject_create(call->file, kind)))
		return refuse_as(-ENOMEM);
	if (kind == U_PD)
		return ucall_keep(call, ibv_import_pd(call->file->ibv, handle)) ?: show_pd(*object);
	(*object)->user_handle = ++call->file->last_page;
	return ucall_keep(call, ibv_import_dm(call->file->ibv, handle))
		       ?: uobject_set_key(*object, handle);
}

static int query_pd(struct ucall *call)
{
	struct uobject *pd;
	int ret =
		import(call, U_PD, (uint32_t)ucall_handle(call, MLX5_IB_ATTR_QUERY_PD_HANDLE), &pd);

	if (!ret)
		GIVE(call, MLX5_IB_ATTR_QUERY_PD_RESP_PDN, pd->fw->number);
	return ret;
}

static int create_ah(struct ucall *call)
{
	struct ib_uverbs_create_ah request = REQUEST(call, create_ah);
	const struct ib_uverbs_ah_attr *given = &request.attr;
	struct ibv_ah_attr attr = { { .flow_label = given->grh.flow_label,
				      given->grh.sgid_index,
				      given->grh.hop_limit,
				      given->grh.traffic_class },
				    given->dlid,
				    given->sl,
				    given->src_path_bits,
				    given->static_rate,
				    given->is_global,
				    given->port_num };
	struct ibv_pd *pd = ucall_ibv(call, U_PD, request.pd_handle);
	struct mlx5_ib_create_ah_resp response = { sizeof(response) };

	memcpy(&attr.grh.dgid, given->grh.dgid, sizeof(attr.grh.dgid));

	int ret = pd ? ucall_keep(call, ibv_create_ah(pd, &attr)) : refuse_as(-EINVAL);
	uint16_t port = ret ? 0 : fabric_find_port(process_session->fabric, &attr.grh.dgid);

	/* The host's own stack finds the MAC of any other, as each packet leaves. */
	if (port)
		memcpy(response.dmac, fabric_port(process_session->fabric, port)->mac,
		       sizeof(response.dmac));
	RESPOND(call, create_ah, call->made->handle);
	GIVE(call, UVERBS_ATTR_UHW_OUT, response);
	return ret;
}

static int keep_mr(struct ucall *call, struct ibv_mr *mr)
{
	return ucall_keep(call, mr) ?: uobject_set_key(call->made, mr->handle);
}

static int register_mr(struct ucall *call)
{
	struct ib_uverbs_reg_mr request = REQUEST(call, reg_mr);
	struct ibv_pd *pd = ucall_ibv(call, U_PD, request.pd_handle);
	int ret = pd ? keep_mr(call, ibv_reg_mr_iova2(pd, to_pointer(request.start), request.length,
						      request.hca_va, request.access_flags))
		     : refuse_as(-EINVAL);

	RESPOND(call, reg_mr, call->made->handle, call->made->handle, call->made->handle);
	return ret;
}

/* NO-REASON: the verb has told why. */
static int change_mr(struct ucall *call)
{
	struct ib_uverbs_rereg_mr request = REQUEST(call, rereg_mr);
	struct ibv_mr *mr = ucall_ibv(call, U_MR, request.mr_handle);
	struct ibv_pd *pd = request.flags & IBV_REREG_MR_CHANGE_PD
				    ? ucall_ibv(call, U_PD, request.pd_handle)
				    : NULL;

	if (!mr)
		return refuse_as(-EINVAL);
	if (ibv_rereg_mr(mr, (int)request.flags, pd, to_pointer(request.start), request.length,
			 (int)request.access_flags))
		return -errno;
	RESPOND(call, rereg_mr, mr->lkey, mr->rkey);
	return 0;
}

static int query_mr(struct ucall *call)
{
	uint32_t key = (uint32_t)ucall_handle(call, UVERBS_ATTR_QUERY_MR_HANDLE);
	struct key_record found;
	int ret = LOCKED(sharing_find(ucall_context(call), key, KEY_REGION, &found));

	if (ret)
		return ret;
	GIVE(call, UVERBS_ATTR_QUERY_MR_RESP_LKEY, key);
	GIVE(call, UVERBS_ATTR_QUERY_MR_RESP_RKEY, key);
	GIVE(call, UVERBS_ATTR_QUERY_MR_RESP_LENGTH, found.length);
	GIVE(call, UVERBS_ATTR_QUERY_MR_RESP_IOVA, found.iova);
	return 0;
}

static int advise(struct ucall *call)
{
	struct ibv_pd *pd =
		ucall_ibv(call, U_PD, ucall_handle(call, UVERBS_ATTR_ADVISE_MR_PD_HANDLE));
	struct iovec sges = ucall_input(call, UVERBS_ATTR_ADVISE_MR_SGE_LIST);

	return pd ? -ibv_advise_mr(
			    pd,
			    (enum ibv_advise_mr_advice)NUMBER(call, UVERBS_ATTR_ADVISE_MR_ADVICE),
			    (uint32_t)NUMBER(call, UVERBS_ATTR_ADVISE_MR_FLAGS), sges.iov_base,
			    (uint32_t)(sges.iov_len / sizeof(struct ibv_sge)))
		  : refuse_as(-EINVAL);
}

static int allocate_mw(struct ucall *call)
{
	struct ib_uverbs_alloc_mw request = REQUEST(call, alloc_mw);
	struct ibv_pd *pd = ucall_ibv(call, U_PD, request.pd_handle);
	int ret = pd ? ucall_keep(call, ibv_alloc_mw(pd, request.mw_type)) : refuse_as(-EINVAL);

	if (!ret)
		RESPOND(call, alloc_mw, call->made->handle,
			((struct ibv_mw *)call->made->ibv)->rkey);
	return ret;
}

/* Its `user_handle` is the index by which it is mapped. */
static int allocate_dm(struct ucall *call)
{
	struct ibv_alloc_dm_attr attr = { NUMBER(call, UVERBS_ATTR_ALLOC_DM_LENGTH),
					  (uint32_t)NUMBER(call, UVERBS_ATTR_ALLOC_DM_ALIGNMENT) };

	if (NUMBER(call, MLX5_IB_ATTR_ALLOC_DM_REQ_TYPE) != MLX5_IB_UAPI_DM_TYPE_MEMIC)
		return refuse(-EOPNOTSUPP, "the device has no memory for software steering");

	int ret = ucall_keep(call, ibv_alloc_dm(call->file->ibv, &attr))
			  ?: uobject_set_key(call->made, to_dm(call->made->ibv)->handle);

	call->made->user_handle = ++call->file->last_page;
	ucall_give_handle(call, UVERBS_ATTR_ALLOC_DM_HANDLE, call->made->handle);
	GIVE(call, MLX5_IB_ATTR_ALLOC_DM_RESP_START_OFFSET, (uint64_t){ 0 });
	GIVE(call, MLX5_IB_ATTR_ALLOC_DM_RESP_PAGE_INDEX, call->file->last_page);
	return ret;
}

static int query_dm(struct ucall *call)
{
	struct uobject *dm;
	int ret = import(call, U_DM, (uint32_t)ucall_handle(call, MLX5_IB_ATTR_QUERY_DM_REQ_HANDLE),
			 &dm);

	if (ret)
		return ret;
	GIVE(call, MLX5_IB_ATTR_QUERY_DM_RESP_START_OFFSET, (uint64_t){ 0 });
	GIVE(call, MLX5_IB_ATTR_QUERY_DM_RESP_PAGE_INDEX, dm->user_handle);
	GIVE(call, MLX5_IB_ATTR_QUERY_DM_RESP_LENGTH, to_dm(dm->ibv)->length);
	return 0;
}

static int register_dm(struct ucall *call)
{
	struct ibv_pd *pd =
		ucall_ibv(call, U_PD, ucall_handle(call, UVERBS_ATTR_REG_DM_MR_PD_HANDLE));
	struct ibv_dm *dm =
		ucall_ibv(call, U_DM, ucall_handle(call, UVERBS_ATTR_REG_DM_MR_DM_HANDLE));
	int ret =
		pd && dm ? keep_mr(call,
				   ibv_reg_dm_mr(pd, dm, NUMBER(call, UVERBS_ATTR_REG_DM_MR_OFFSET),
						 NUMBER(call, UVERBS_ATTR_REG_DM_MR_LENGTH),
						 (unsigned)NUMBER(
							 call, UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS)))
			 : refuse_as(-EINVAL);

	ucall_give_handle(call, UVERBS_ATTR_REG_DM_MR_HANDLE, call->made->handle);
	GIVE(call, UVERBS_ATTR_REG_DM_MR_RESP_LKEY, call->made->handle);
	GIVE(call, UVERBS_ATTR_REG_DM_MR_RESP_RKEY, call->made->handle);
	return ret;
}

static int register_dma_buf(UNUSED struct ucall *call)
{
	return refuse(-EOPNOTSUPP, "the device cannot reach a dma-buf");
}

const struct method memory_methods[] = {
	{ UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, register_dma_buf, VERB_ibv_reg_mr,
	  MAKES_NOTHING, 9 },
	{ WRITTEN, IB_USER_VERBS_CMD_ALLOC_PD, allocate_pd, VERB_ibv_alloc_pd, U_PD },
	{ UVERBS_OBJECT_PD, MLX5_IB_METHOD_PD_QUERY, query_pd, VERB_ibv_import_pd, MAKES_NOTHING, 0,
	  2 },
	{ WRITTEN, IB_USER_VERBS_CMD_CREATE_AH, create_ah, VERB_ibv_create_ah, U_AH },
	{ WRITTEN, IB_USER_VERBS_CMD_REG_MR, register_mr, VERB_ibv_reg_mr, U_MR },
	{ WRITTEN, IB_USER_VERBS_CMD_REREG_MR, change_mr, VERB_ibv_rereg_mr, MAKES_NOTHING },
	{ UVERBS_OBJECT_MR, UVERBS_METHOD_QUERY_MR, query_mr, VERB_ibv_import_mr, MAKES_NOTHING,
	  5 },
	{ UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, advise, VERB_ibv_advise_mr, MAKES_NOTHING, 4 },
	{ WRITTEN, IB_USER_VERBS_CMD_ALLOC_MW, allocate_mw, VERB_ibv_alloc_mw, U_MW },
	{ UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, allocate_dm, VERB_ibv_alloc_dm, U_DM, 3, 3 },
	{ UVERBS_OBJECT_DM, MLX5_IB_METHOD_DM_QUERY, query_dm, VERB_ibv_import_dm, MAKES_NOTHING, 0,
	  4 },
	{ UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, register_dm, VERB_ibv_reg_dm_mr, U_MR, 8 },
	{ 0 },
};
