/* The methods for queue pairs and receive work queues. */
#include "front/uverbs/call.h"
#include "mlx5/queues.h"

/* Scattering into a CQE is the device's to leave undone, and tunnels need nothing of it. */
#define LOOPBACK_FLAGS (MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_UC | MLX5_QP_FLAG_TIR_ALLOW_SELF_LB_MC)
#define LACKING_FLAGS MLX5_QP_FLAG_PACKET_BASED_CREDIT_MODE

/* As in Linux, a context's queue pairs hear none of each other's frames unless they ask to. */
static int join_transport_domain(const struct ucall *call, struct qp *qp, uint32_t flags)
{
	struct ufile *file = call->file;

	if (qp->type != IBV_QPT_RAW_PACKET || flags & LOOPBACK_FLAGS)
		return 0;
	if (!file->transport_domain || fw_is_inherited(file->transport_domain))
		file->transport_domain = fw_create(&process_firmware, ucall_context(call),
						   FW_TRANSPORT_DOMAIN, sizeof(struct fw_object));
	if (!file->transport_domain)
		return refuse_as(-ENOMEM);
	qp->transport_domain = fw_loop_group(file->transport_domain);
	return 0;
}

/* The receive queue comes first in its buffer, unless the send queue has a buffer of its own. */
static int attach_qp(const struct ucall *call, const struct mlx5_ib_create_qp *request)
{
	struct qp *core = to_qp(call->made->ibv);
	bool is_target = core->type == QPT_DCT,
	     has_streams = request->flags & MLX5_QP_FLAG_DCI_STREAM;
	struct fw_receive_ring receives = { request->buf_addr, log2_ceil(request->rq_wqe_count),
					    request->rq_wqe_shift,
					    request->flags & MLX5_QP_FLAG_SIGNATURE };
	uint64_t receive_bytes = request->rq_wqe_count ? (uint64_t)request->rq_wqe_count
								 << request->rq_wqe_shift % 32
						       : 0;

	scoped_hca_lock(&process_hca);
	if (core->rss)
		return join_transport_domain(
			call, core,
			TAKE(struct mlx5_ib_create_qp_rss, call, UVERBS_ATTR_UHW_IN).flags);

	struct fw_qp *qp = ucall_add_firmware(call, is_target ? FW_DCT : FW_QP, sizeof(*qp));

	if (!qp)
		return refuse_as(-ENOMEM);
	return join_transport_domain(call, core, request->flags)
		       ?: fw_qp_attach(
				  qp, core,
				  &(struct fw_qp_spec){
					  request->db_addr,
					  request->sq_buf_addr ?: request->buf_addr + receive_bytes,
					  request->sq_wqe_count,
					  receive_bytes && !core->takes_no_receive ? &receives
										   : NULL,
					  request->uidx,
					  has_streams ? request->dci_streams.log_num_concurent : 0,
					  has_streams ? request->dci_streams.log_num_errored : 0,
					  is_target ? request->access_key : 0 });
}

static int read_objects(const struct ucall *call, struct ibv_qp_init_attr_ex *attr)
{
	int ret = 0;

	attr->send_cq = ucall_optional(call, U_CQ, UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, &ret);
	attr->recv_cq = ucall_optional(call, U_CQ, UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, &ret);
	attr->srq = ucall_optional(call, U_SRQ, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE, &ret);
	attr->pd = ucall_optional(call, U_PD, UVERBS_ATTR_CREATE_QP_PD_HANDLE, &ret);
	attr->xrcd = ucall_optional(call, U_XRCD, UVERBS_ATTR_CREATE_QP_XRCD_HANDLE, &ret);
	attr->rwq_ind_tbl =
		ucall_optional(call, U_TABLE, UVERBS_ATTR_CREATE_QP_IND_TABLE_HANDLE, &ret);
	attr->comp_mask =
		IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
		(attr->rwq_ind_tbl ? IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH : 0U);
	return ret;
}

static int create_qp(struct ucall *call)
{
	struct mlx5_ib_create_qp request = TAKE(struct mlx5_ib_create_qp, call, UVERBS_ATTR_UHW_IN);
	struct mlx5_ib_create_qp_rss rss =
		TAKE(struct mlx5_ib_create_qp_rss, call, UVERBS_ATTR_UHW_IN);
	struct ibv_qp_cap cap = TAKE(struct ibv_qp_cap, call, UVERBS_ATTR_CREATE_QP_CAP);
	uint32_t flags = (uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_QP_FLAGS);
	struct ibv_qp_init_attr_ex attr = {
		call->made,
		.cap = cap,
		(enum ibv_qp_type)NUMBER(call, UVERBS_ATTR_CREATE_QP_TYPE),
		.create_flags = (flags & ~(uint32_t)IB_UVERBS_QP_CREATE_SQ_SIG_ALL) |
				(ucall_attr(call, UVERBS_ATTR_CREATE_QP_SOURCE_QPN)
					 ? IBV_QP_CREATE_SOURCE_QPN
					 : 0U),
		.rx_hash_conf = { rss.rx_hash_function, rss.rx_key_len, rss.rx_hash_key,
				  rss.rx_hash_fields_mask },
		.source_qpn = (uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_QP_SOURCE_QPN)
	};
	int ret = read_objects(call, &attr);

	if (!attr.rwq_ind_tbl && request.flags & LACKING_FLAGS)
		return refuse(-EOPNOTSUPP, "the device has no packet-based credits");
	if (attr.qp_type == IBV_QPT_DRIVER &&
	    request.flags & (MLX5_QP_FLAG_TYPE_DCI | MLX5_QP_FLAG_TYPE_DCT))
		attr.qp_type = request.flags & MLX5_QP_FLAG_TYPE_DCI ? QPT_DCI : QPT_DCT;
	attr.cap.max_inline_data = 0; /* which the size of a WQE limits */
	call->made->user_handle = NUMBER(call, UVERBS_ATTR_CREATE_QP_USER_HANDLE);
	if (ret || (ret = ucall_keep(call, ibv_create_qp_ex(call->file->ibv, &attr))) ||
	    (attr.qp_type != IBV_QPT_XRC_RECV && (ret = attach_qp(call, &request))))
		return ret;
	call->made->signals_all = flags & IB_UVERBS_QP_CREATE_SQ_SIG_ALL;
	ucall_give_handle(call, UVERBS_ATTR_CREATE_QP_HANDLE, call->made->handle);
	GIVE(call, UVERBS_ATTR_CREATE_QP_RESP_CAP, cap);
	GIVE(call, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, to_qp(call->made->ibv)->qpn);
	GIVE(call, UVERBS_ATTR_UHW_OUT, (struct mlx5_ib_create_qp_resp){ 0 });
	return 0;
}

static int open_qp(struct ucall *call)
{
	struct ib_uverbs_open_qp request = REQUEST(call, open_qp);
	struct ibv_qp_open_attr attr = { IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
						 IBV_QP_OPEN_ATTR_CONTEXT | IBV_QP_OPEN_ATTR_TYPE,
					 request.qpn, ucall_ibv(call, U_XRCD, request.pd_handle),
					 call->made, request.qp_type };

	call->made->user_handle = request.user_handle;
	RESPOND(call, create_qp, call->made->handle, request.qpn);
	return ucall_keep(call, ibv_open_qp(call->file->ibv, &attr));
}

static struct ibv_ah_attr read_path(const struct ib_uverbs_qp_dest *dest)
{
	struct ibv_ah_attr path = { { .flow_label = dest->flow_label,
				      dest->sgid_index,
				      dest->hop_limit,
				      dest->traffic_class },
				    dest->dlid,
				    dest->sl,
				    dest->src_path_bits,
				    dest->static_rate,
				    dest->is_global,
				    dest->port_num };

	memcpy(&path.grh.dgid, dest->dgid, sizeof(dest->dgid));
	return path;
}

static struct ib_uverbs_qp_dest write_path(const struct ibv_ah_attr *path)
{
	struct ib_uverbs_qp_dest dest = { .flow_label = path->grh.flow_label,
					  path->dlid,
					  0,
					  path->grh.sgid_index,
					  path->grh.hop_limit,
					  path->grh.traffic_class,
					  path->sl,
					  path->src_path_bits,
					  path->static_rate,
					  path->is_global,
					  path->port_num };

	memcpy(dest.dgid, &path->grh.dgid, sizeof(dest.dgid));
	return dest;
}

/* The attributes that are one number, under the same name on both sides. */
/* clang-format off */
#define PLAIN_ATTRIBUTES(X) \
	X(qkey) X(rq_psn) X(sq_psn) X(dest_qp_num) X(qp_access_flags) X(pkey_index) \
	X(alt_pkey_index) X(qp_state) X(cur_qp_state) X(path_mtu) X(path_mig_state) \
	X(max_rd_atomic) X(max_dest_rd_atomic) X(min_rnr_timer) X(port_num) X(timeout) \
	X(retry_cnt) X(rnr_retry) X(alt_port_num) X(alt_timeout)
/* clang-format on */
#define COPY(field) to.field = (__typeof__(to.field))from.field;

static int modify_qp(struct ucall *call)
{
	struct ib_uverbs_modify_qp from = REQUEST(call, modify_qp);
	struct ibv_qp *qp = ucall_ibv(call, U_QP, from.qp_handle);
	struct ibv_qp_attr to = { .ah_attr = read_path(&from.dest),
				  read_path(&from.alt_dest),
				  .en_sqd_async_notify = from.en_sqd_async_notify };

	if (!qp)
		return refuse_as(-EINVAL);

	PLAIN_ATTRIBUTES(COPY)
	RESPOND(call, ex_modify_qp, .response_length = sizeof(struct ib_uverbs_ex_modify_qp_resp));
	GIVE(call, UVERBS_ATTR_UHW_OUT,
	     (struct mlx5_ib_modify_qp_resp){ sizeof(struct mlx5_ib_modify_qp_resp), qp->qp_num });
	return -ibv_modify_qp(qp, &to, (int)from.attr_mask);
}

static int query_qp(struct ucall *call)
{
	const struct uobject *object =
		uobject_find(call->file, U_QP, REQUEST(call, query_qp).qp_handle);
	struct ibv_qp_attr from;
	int ret = object ? -ibv_query_qp(object->ibv, &from, 0, NULL) : refuse_as(-EINVAL);

	if (ret)
		return ret;

	const struct qp *qp = to_qp(object->ibv);
	const struct rq *rq = object->fw && qp->own_rq.ring ? &qp->own_rq : NULL;
	struct ib_uverbs_query_qp_resp to = { write_path(&from.ah_attr),
					      write_path(&from.alt_ah_attr),
					      .max_recv_wr = rq ? rq->layout.mask + 1 : 0,
					      .max_recv_sge = rq ? rq->max_sge : 0,
					      .sq_draining = from.sq_draining,
					      .sq_sig_all = object->signals_all };

	PLAIN_ATTRIBUTES(COPY)
	GIVE(call, UVERBS_ATTR_CORE_OUT, to);
	return 0;
}

static int change_group(struct ucall *call,
			int (*change)(struct ibv_qp *, const union ibv_gid *, uint16_t))
{
	struct ib_uverbs_attach_mcast request = REQUEST(call, attach_mcast);
	struct ibv_qp *qp = ucall_ibv(call, U_QP, request.qp_handle);
	union ibv_gid gid;

	memcpy(&gid, request.gid, sizeof(gid));
	return qp ? -change(qp, &gid, request.mlid) : refuse_as(-EINVAL);
}

static int attach_group(struct ucall *call)
{
	return change_group(call, ibv_attach_mcast);
}

static int detach_group(struct ucall *call)
{
	return change_group(call, ibv_detach_mcast);
}

static int attach_wq(const struct ucall *call, const struct mlx5_ib_create_wq *request)
{
	struct fw_receive_ring receives = { request->buf_addr, log2_ceil(request->rq_wqe_count),
					    request->rq_wqe_shift,
					    request->flags & MLX5_WQ_FLAG_SIGNATURE };

	scoped_hca_lock(&process_hca);

	struct fw_qp *rq = ucall_add_firmware(call, FW_RQ, sizeof(*rq));

	return rq ? fw_qp_attach(rq, &to_wq(call->made->ibv)->qp,
				 &(struct fw_qp_spec){ request->db_addr, .receives = &receives,
						       request->user_index })
		  : refuse_as(-ENOMEM);
}

static int create_wq(struct ucall *call)
{
	struct mlx5_ib_create_wq request = TAKE(struct mlx5_ib_create_wq, call, UVERBS_ATTR_UHW_IN);
	int ret = request.comp_mask ? refuse(-EOPNOTSUPP, "the device has no striding queues") : 0;
	struct ibv_wq_init_attr attr = {
		call->made,
		(enum ibv_wq_type)NUMBER(call, UVERBS_ATTR_CREATE_WQ_TYPE),
		(uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_WQ_MAX_WR),
		(uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_WQ_MAX_SGE),
		ucall_optional(call, U_PD, UVERBS_ATTR_CREATE_WQ_PD_HANDLE, &ret),
		ucall_optional(call, U_CQ, UVERBS_ATTR_CREATE_WQ_CQ_HANDLE, &ret),
		IBV_WQ_INIT_ATTR_FLAGS,
		(uint32_t)NUMBER(call, UVERBS_ATTR_CREATE_WQ_FLAGS)
	};

	call->made->user_handle = NUMBER(call, UVERBS_ATTR_CREATE_WQ_USER_HANDLE);
	if (ret ||
	    (ret = ucall_keep(call,
			      verbs_get_ctx(call->file->ibv)->create_wq(call->file->ibv, &attr))) ||
	    (ret = attach_wq(call, &request)))
		return ret;
	ucall_give_handle(call, UVERBS_ATTR_CREATE_WQ_HANDLE, call->made->handle);
	GIVE(call, UVERBS_ATTR_CREATE_WQ_RESP_MAX_WR, attr.max_wr);
	GIVE(call, UVERBS_ATTR_CREATE_WQ_RESP_MAX_SGE, attr.max_sge);
	GIVE(call, UVERBS_ATTR_CREATE_WQ_RESP_WQ_NUM, call->made->fw->number);
	return 0;
}

static int modify_wq(struct ucall *call)
{
	struct ib_uverbs_ex_modify_wq request = REQUEST(call, ex_modify_wq);
	struct ibv_wq *wq = ucall_ibv(call, U_WQ, request.wq_handle);

	return wq ? -ibv_modify_wq(wq, &(struct ibv_wq_attr){ request.attr_mask, request.wq_state,
							      request.curr_wq_state, request.flags,
							      request.flags_mask })
		  : refuse_as(-EINVAL);
}

const struct method qp_methods[] = {
	{ UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, create_qp, VERB_ibv_create_qp, U_QP, 15, 2 },
	{ WRITTEN, IB_USER_VERBS_CMD_OPEN_QP, open_qp, VERB_ibv_open_qp, U_QP },
	{ WRITTEN, IB_USER_VERBS_CMD_MODIFY_QP, modify_qp, VERB_ibv_modify_qp, MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_CMD_QUERY_QP, query_qp, VERB_ibv_query_qp, MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_CMD_ATTACH_MCAST, attach_group, VERB_ibv_attach_mcast,
	  MAKES_NOTHING },
	{ WRITTEN, IB_USER_VERBS_CMD_DETACH_MCAST, detach_group, VERB_ibv_detach_mcast,
	  MAKES_NOTHING },
	{ UVERBS_OBJECT_WQ, UVERBS_METHOD_WQ_CREATE, create_wq, VERB_ibv_create_wq, U_WQ, 12, 2 },
	{ WRITTEN, IB_USER_VERBS_EX_CMD_MODIFY_WQ, modify_wq, VERB_ibv_modify_wq, MAKES_NOTHING },
	{ 0 },
};
