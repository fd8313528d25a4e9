#include "front/verbs/send.h"

#include "diag/lifetimes.h"

#define JOINED_BYTES 256

int send_set_datagram(const struct qp *qp, struct request *request, struct ibv_ah *ah, uint32_t qpn,
		      uint32_t qkey)
{
	if (unlikely(ah && to_ah(ah)->object.ended_at))
		return lifetimes_check_alive(&to_ah(ah)->object);
	return sq_set_datagram(qp, request, to_ah(ah), qpn, qkey);
}

static void describe_bind(struct mw_bind *bind, struct ibv_mw *mw, uint32_t key,
			  const struct ibv_mw_bind_info *info)
{
	*bind = (struct mw_bind){ info->addr, info->length,
				  .region_key = info->mr ? to_mr(info->mr)->key : 0,
				  .access = info->mw_access_flags };
	mw_describe_bind(to_mw(mw), key, bind);
}

int send_set_bind(struct request *request, struct ibv_mw *mw, uint32_t key,
		  const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != IBV_MW_TYPE_2)
		return refuse(-EINVAL,
			      "a bind request needs a type 2 window; type 1 has ibv_bind_mw");
	describe_bind(&request->bind, mw, key, info);
	return 0;
}

static ALWAYS_INLINE int translate(const struct qp *qp, const struct ibv_send_wr *wr,
				   struct request *request)
{
	const struct opcode_info *info = &opcodes[wr->opcode];

	request->wr_id = wr->wr_id;
	request->done = 0;
	request->has_inline_parts = false;
	request->opcode = (uint8_t)wr->opcode;
	request->flags = (uint8_t)(wr->send_flags & (PLAIN_SEND_FLAGS | IBV_SEND_INLINE));
	request->immediate = wr->imm_data;
	if (unlikely(info->is_local)) {
		sq_set_buffers(qp, request, NULL, 0);
		if (wr->opcode == WR_REGISTER)
			return refuse(-EINVAL, "only <softhca/dv.h> can post opcode %u",
				      wr->opcode);
		return wr->opcode != IBV_WR_BIND_MW
			       ? 0
			       : send_set_bind(request, wr->bind_mw.mw, wr->bind_mw.rkey,
					       &wr->bind_mw.bind_info);
	}

	int ret = sq_set_buffers(qp, request, wr->sg_list, (size_t)wr->num_sge);

	request->remote.srqn = wr->qp_type.xrc.remote_srqn;
	if (info->remote_access == IBV_ACCESS_REMOTE_ATOMIC) {
		request->remote.address = wr->wr.atomic.remote_addr;
		request->remote.rkey = wr->wr.atomic.rkey;
		request->remote.compare_add = wr->wr.atomic.compare_add;
		request->remote.swap = wr->wr.atomic.swap;
	} else if (info->remote_access) {
		request->remote.address = wr->wr.rdma.remote_addr;
		request->remote.rkey = wr->wr.rdma.rkey;
	} else if (qp->type == IBV_QPT_UD && !ret) {
		ret = send_set_datagram(qp, request, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					wr->wr.ud.remote_qkey);
	}
	if (unlikely(wr->opcode == IBV_WR_TSO) && !ret)
		ret = sq_set_tso(qp, request, wr->tso.hdr, wr->tso.hdr_sz, wr->tso.mss);
	return ret;
}

static NOINLINE int post_one(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct request request;
	int ret = sq_check_room(qp, 0);

	if (!ret && !(ret = sq_check_opcode(qp, wr->opcode)) &&
	    !(ret = translate(qp, wr, &request)))
		sq_submit(qp, &request);
	return ret;
}

static ALWAYS_INLINE bool post_express(struct qp *qp, const struct ibv_send_wr *wr,
				       const struct ibv_sge *buffer)
{
	return likely((uint32_t)wr->opcode < VERBS_OPCODE_COUNT) &&
	       sq_try_express(qp, wr->wr_id,
			      (struct request_head){ (uint16_t)wr->opcode, (uint16_t)wr->send_flags,
						     wr->imm_data },
			      buffer,
			      (struct remote_address){ wr->wr.rdma.remote_addr, wr->wr.rdma.rkey });
}

/* UCX gives a message's header and its payload as two inline buffers. */
static NOINLINE bool post_express_joined(struct qp *qp, const struct ibv_send_wr *wr)
{
	uint8_t bytes[JOINED_BYTES];
	struct ibv_sge whole = { (uintptr_t)bytes };

	if ((uint32_t)wr->num_sge > MAX_SGE || wr->opcode > IBV_WR_SEND_WITH_IMM ||
	    !qp->transport->express)
		return false;
	for (const struct ibv_sge *sge = wr->sg_list; sge < wr->sg_list + wr->num_sge; sge++) {
		if (sge->length > sizeof(bytes) - whole.length)
			return false;
		if (sge->length)
			copy_small(bytes + whole.length, to_pointer(sge->addr), sge->length);
		whole.length += sge->length;
	}
	return post_express(qp, wr, &whole);
}

static ALWAYS_INLINE void begin_posting(struct qp_handle *handle)
{
	if (unlikely(handle->is_extended))
		lock_acquire(&handle->batch.lock, LOCK_BATCH);
	lock_acquire(&handle->qp.lock, LOCK_QP);
}

static ALWAYS_INLINE void end_posting(struct qp_handle *handle)
{
	sq_end_posting(&handle->qp);
	if (unlikely(handle->is_extended))
		lock_release(&handle->batch.lock, LOCK_BATCH);
}

static ALWAYS_INLINE int post_list(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int ret = 0;

	/* The line comes from the other core while the locks are taken and the checks run. */
	if (likely(wr) && wr->opcode == IBV_WR_RDMA_WRITE)
		prefetch_for_write(wr->wr.rdma.remote_addr + load_relaxed(&qp->sq.write_delta));
	if (object_is_inherited(&qp->object)) {
		*bad = wr;
		return object_check(&qp->object);
	}
	begin_posting(qp_handle(qp));
	for (; wr; wr = wr->next) {
		if (likely(wr->num_sge == 1)
			    ? post_express(qp, wr, wr->sg_list)
			    : wr->send_flags & IBV_SEND_INLINE && post_express_joined(qp, wr))
			continue;
		if ((ret = post_one(qp, wr))) {
			*bad = wr;
			break;
		}
	}
	end_posting(qp_handle(qp));
	return ret;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return as_errno(CALL_ELSE(ibv_post_send, to_qp(qp), post_list(to_qp(qp), wr, bad_wr),
				  *bad_wr = wr));
}

/* It is the one way to bind a window of type 1. */
static int post_bind(struct qp *qp, struct ibv_mw *mw, const struct ibv_mw_bind *bind)
{
	struct request request = { bind->wr_id, .opcode = IBV_WR_BIND_MW,
				   .flags = (uint8_t)(bind->send_flags &
						      (IBV_SEND_FENCE | IBV_SEND_SIGNALED)) };
	int ret = object_check_own(&qp->object);

	if (ret)
		return ret;
	describe_bind(&request.bind, mw, ibv_inc_rkey(mw->rkey), &bind->bind_info);
	begin_posting(qp_handle(qp));
	if (!(ret = sq_check_room(qp, 0)) && !(ret = sq_check_opcode(qp, IBV_WR_BIND_MW))) {
		mw->rkey = request.bind.key;
		sq_submit(qp, &request);
	}
	end_posting(qp_handle(qp));
	return ret;
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return as_errno(CALL(ibv_bind_mw, to_qp(qp), post_bind(to_qp(qp), mw, bind)));
}

void verbs_add_send_ops(struct verbs_context *verbs)
{
	verbs->context.ops.post_send = post_send;
	verbs->context.ops.bind_mw = bind_mw;
}
