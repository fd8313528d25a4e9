/* The methods for completion channels, CQs, SRQs and XRC domains. */
#include "mlx5/queues.h"
#include "front/uar/uar.h"
#include "front/uverbs/call.h"
#include "front/uverbs/provider.h"
#include "hca/cq_setup.h"

static int create_channel(struct ucall *call)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(call->file->ibv);
	int ret = ucall_keep(call, channel) ?: uobject_set_fd(call->made, channel->fd);

	if (!ret)
		RESPOND(call, create_comp_channel, (uint32_t)channel->fd);
	return ret;
}

static int attach_cq(const struct ucall *call, const struct fw_cq_spec *spec)
{
	scoped_hca_lock(&process_hca);

	struct fw_cq *cq = ucall_add_firmware(call, FW_CQ, sizeof(*cq));
	int ret = cq ? fw_cq_attach(cq, to_cq(call->made->ibv), spec) : refuse_as(-ENOMEM);

	if (!ret)
		uar_note_cq(cq);
	return ret;
}

/* A device may leave any CQE uncompressed, and this one leaves all. */
static int create_cq(struct ucall *call)
{
	struct mlx5_ib_create_cq request = TAKE(struct mlx5_ib_create_cq, call, UVERBS_ATTR_UHW_IN);
	const struct uobject *channel =
		uobject_of_fd((int)ucall_handle(call, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL));
	uint64_t flags = NUMBER(call, UVERBS_ATTR_CREATE_CQ_FLAGS);
	bool ignores_overrun = flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN;
	struct ibv_cq_init_attr_ex attr = {
		(uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_CQ_CQE),
		call->made,
		channel && channel->kind == U_CHANNEL ? channel->ibv : NULL,
		(uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_CQ_COMP_VECTOR),
		0,
		IBV_CQ_INIT_ATTR_MASK_FLAGS,
		ignores_overrun ? IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN : 0
	};

	if (request.cqe_comp_en && __builtin_popcount(request.cqe_comp_res_format) != 1)
		return refuse(-EINVAL, "cqe_comp_res_format is %#x, and must name one format",
			      request.cqe_comp_res_format);
	if (ucall_attr(call, UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL) && !attr.channel)
		return refuse(-EBADF, "the completion channel's descriptor is none");
	call->made->user_handle = NUMBER(call, UVERBS_ATTR_CREATE_CQ_USER_HANDLE);

	int ret = ucall_keep(call, ibv_create_cq_ex(call->file->ibv, &attr))
			  ?: attach_cq(call,
				       &(struct fw_cq_spec){ request.buf_addr, request.db_addr,
							     log2_ceil(attr.cqe + 1ULL),
							     request.cqe_size, ignores_overrun });

	if (ret)
		return ret;
	/* DEVX can name any CQ, and subscribe to its events. */
	to_cq(call->made->ibv)->record->has_channel = true;
	to_cq(call->made->ibv)->record->wants_times = true;
	call->made->may_lack_times = !(flags & IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION);
	provider_follow_cq(call->made);
	ucall_give_handle(call, UVERBS_ATTR_CREATE_CQ_HANDLE, call->made->handle);
	GIVE(call, UVERBS_ATTR_CREATE_CQ_RESP_CQE, attr.cqe);
	GIVE(call, UVERBS_ATTR_UHW_OUT, call->made->fw->number);
	return 0;
}

static int resize_cq(struct ucall *call)
{
	struct ib_uverbs_resize_cq request = REQUEST(call, resize_cq);
	struct mlx5_ib_resize_cq ring = TAKE(struct mlx5_ib_resize_cq, call, UVERBS_ATTR_UHW_IN);
	struct uobject *object = uobject_find(call->file, U_CQ, request.cq_handle);
	int before = object ? ((struct ibv_cq *)object->ibv)->cqe : 0;
	int ret = object ? -ibv_resize_cq(object->ibv, (int)request.cqe) : refuse_as(-EINVAL);

	if (ret)
		return ret;
	scoped_hca_lock(&process_hca);
	if ((ret = fw_cq_resize(container_of(object->fw, struct fw_cq, object),
				&(struct fw_cq_spec){ ring.buf_addr, 0,
						      log2_ceil(request.cqe + 1ULL),
						      ring.cqe_size })))
		cq_resize(to_cq(object->ibv), before);
	RESPOND(call, resize_cq, request.cqe);
	return ret;
}

static int modify_cq(struct ucall *call)
{
	struct ib_uverbs_ex_modify_cq request = REQUEST(call, ex_modify_cq);
	struct ibv_cq *cq = ucall_ibv(call, U_CQ, request.cq_handle);

	return cq ? -ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ request.attr_mask,
								     { request.attr.cq_count,
								       request.attr.cq_period } })
		  : refuse_as(-EINVAL);
}

static int open_xrcd(struct ucall *call)
{
	struct ib_uverbs_open_xrcd request = REQUEST(call, open_xrcd);

	RESPOND(call, open_xrcd, call->made->handle);
	return ucall_keep(call,
			  ibv_open_xrcd(call->file->ibv,
					&(struct ibv_xrcd_init_attr){
						IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
						(int)request.fd, (int)request.oflags }));
}

static int attach_srq(const struct ucall *call, uint32_t max_wr, uint32_t max_sge)
{
	struct mlx5_ib_create_srq request =
		TAKE(struct mlx5_ib_create_srq, call, UVERBS_ATTR_UHW_IN);
	struct srq *core = to_srq(call->made->ibv);

	scoped_hca_lock(&process_hca);

	struct fw_object *srq = ucall_add_firmware(call, FW_SRQ, sizeof(*srq));

	if (core->srq_qp)
		core->srq_qp->record->user_index = request.uidx;
	return srq ? fw_srq_attach(srq, core,
				   &(struct fw_receive_ring){
					   request.buf_addr, log2_ceil(max_wr + 1ULL),
					   log2_ceil((max_u64(max_sge, 1) + 1) * SEGMENT_BYTES),
					   true, true },
				   request.db_addr)
		   : refuse_as(-ENOMEM);
}

/* libmlx5 has rounded the sizes up already, perhaps past the limits. */
static int create_srq(struct ucall *call)
{
	const struct limits *limits = session_limits(process_session);
	uint32_t max_wr = (uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_SRQ_MAX_WR),
		 max_sge = (uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_SRQ_MAX_SGE);
	int ret = 0;
	struct ibv_srq_init_attr_ex attr = {
		call->made,
		{ (uint32_t)min_u64(max_wr ?: 1, limits->srq_wr),
		  max_sge -
			  (max_sge == pow2_ceil(limits->sge + 1) - 1 ? max_sge - limits->sge : 0) },
		IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
			IBV_SRQ_INIT_ATTR_CQ,
		(enum ibv_srq_type)NUMBER(call, UVERBS_ATTR_CREATE_SRQ_TYPE),
		ucall_optional(call, U_PD, UVERBS_ATTR_CREATE_SRQ_PD_HANDLE, &ret),
		ucall_optional(call, U_XRCD, UVERBS_ATTR_CREATE_SRQ_XRCD_HANDLE, &ret),
		ucall_optional(call, U_CQ, UVERBS_ATTR_CREATE_SRQ_CQ_HANDLE, &ret)
	};

	if (attr.srq_type == IBV_SRQT_TM)
		return refuse(-EOPNOTSUPP, "the mlx5 model has no tag matching");
	call->made->user_handle = NUMBER(call, UVERBS_ATTR_CREATE_SRQ_USER_HANDLE);
	if (ret ||
	    (ret = ucall_keep(
		     call,
		     verbs_get_ctx(call->file->ibv)->create_srq_ex(call->file->ibv, &attr))) ||
	    (ret = attach_srq(call, max_wr, max_sge)))
		return ret;

	const struct qp *srq_qp = to_srq(call->made->ibv)->srq_qp;
	uint32_t number = srq_qp ? srq_qp->qpn : call->made->fw->number;

	ucall_give_handle(call, UVERBS_ATTR_CREATE_SRQ_HANDLE, call->made->handle);
	GIVE(call, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, max_wr);
	GIVE(call, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, max_sge);
	GIVE(call, UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, number);
	GIVE(call, UVERBS_ATTR_UHW_OUT, number);
	return 0;
}

static int modify_srq(struct ucall *call)
{
	struct ib_uverbs_modify_srq request = REQUEST(call, modify_srq);
	struct ibv_srq *srq = ucall_ibv(call, U_SRQ, request.srq_handle);

	if (request.attr_mask & IBV_SRQ_MAX_WR)
		return refuse(-EINVAL, "a ConnectX cannot resize an SRQ");
	return srq ? -ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = request.srq_limit },
				     (int)request.attr_mask)
		   : refuse_as(-EINVAL);
}

static int query_srq(struct ucall *call)
{
	struct ibv_srq *srq = ucall_ibv(call, U_SRQ, REQUEST(call, query_srq).srq_handle);
	struct ibv_srq_attr attr;
	int ret = srq ? -ibv_query_srq(srq, &attr) : refuse_as(-EINVAL);

	if (!ret)
		RESPOND(call, query_srq, to_srq(srq)->rq.layout.mask, attr.max_sge, attr.srq_limit);
	return ret;
}

const struct method queue_methods[] = {
	{ WRITTEN, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, create_channel,
	  VERB_ibv_create_comp_channel, U_CHANNEL },
	{ UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, create_cq, VERB_ibv_create_cq, U_CQ, 8, 3 },
	{ WRITTEN, IB_USER_VERBS_CMD_RESIZE_CQ, resize_cq, VERB_ibv_resize_cq, MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_EX_CMD_MODIFY_CQ, modify_cq, VERB_ibv_modify_cq, MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_CMD_OPEN_XRCD, open_xrcd, VERB_ibv_open_xrcd, U_XRCD },
	{ UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, create_srq, VERB_ibv_create_srq, U_SRQ, 14,
	  2 },
	{ WRITTEN, IB_USER_VERBS_CMD_MODIFY_SRQ, modify_srq, VERB_ibv_modify_srq, MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_CMD_QUERY_SRQ, query_srq, VERB_ibv_query_srq, MAKES_NOTHING },
	{ 0 },
};
