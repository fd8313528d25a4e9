/* Posting to a send queue: what is refused at once, and what becomes a request. */
#include "hca/sq_run.h"

#define JOINED_BYTES 256

/* As on hardware, a place is free only once a completion at or after it has been polled. */
static ALWAYS_INLINE bool has_room(const struct sq *sq, uint32_t extra)
{
	return sq->posted + extra - load_acquire(&sq->retired) < sq->max_wr;
}

static ALWAYS_INLINE int check_room(const struct qp *qp, uint32_t extra)
{
	const struct sq *sq = &qp->sq;

	if (unlikely(qp->state < IBV_QPS_RTS))
		return refuse(-EINVAL, "QP %#x is in %s, and takes sends from RTS on",
			      qp->ibv.qp_num, qp_state_name(qp->state));
	if (unlikely(!has_room(sq, extra)))
		return refuse(
			-ENOMEM,
			"the send queue of QP %#x is full, at its max_send_wr of %u; a place is "
			"free only once a signalled request at or after it has been polled",
			qp->ibv.qp_num, sq->max_wr);
	return 0;
}

static ALWAYS_INLINE int check_opcode(const struct qp *qp, uint32_t opcode)
{
	if (unlikely(opcode >= OPCODE_COUNT || !opcodes[opcode].qp_types))
		return refuse(-EINVAL, "opcode %u is not one that the device has", opcode);
	if (unlikely(!request_is_offered(opcode, qp->ibv.qp_type)))
		return refuse(-EINVAL, "QP %#x is of a type that has no %s", qp->ibv.qp_num,
			      opcodes[opcode].name);
	return 0;
}

static ALWAYS_INLINE int set_buffers(const struct qp *qp, struct request *request,
				     const struct ibv_sge *sges, size_t count)
{
	uint64_t length = 0;

	/* Like mlx5, we ignore the inline flag where no data is sent. */
	if (opcodes[request->opcode].fills_buffers) {
		request->flags &= (uint8_t)~IBV_SEND_INLINE;
		if (unlikely(count > 1) && fabric_is_iwarp(session.fabric))
			return refuse(-EINVAL, "a %s has %zd SGEs, and iWARP allows one",
				      opcodes[request->opcode].name, (ssize_t)count);
	}
	if (unlikely(count > qp->sq.max_sge) &&
	    !(request->flags & IBV_SEND_INLINE && count <= MAX_SGE))
		return refuse(-EINVAL, "a send has %zd SGEs, and QP %#x allows %u", (ssize_t)count,
			      qp->ibv.qp_num, qp->sq.max_sge);
	for (size_t i = 0; i < count; i++)
		length += sges[i].length;
	if (unlikely(length > MAX_MESSAGE_BYTES))
		length = UINT32_MAX; /* which the transport reports in the completion */
	if (request->flags & IBV_SEND_INLINE && unlikely(length > qp->sq.max_inline))
		return refuse(-EINVAL, "an inline send has %u bytes, and QP %#x allows %u",
			      (uint32_t)length, qp->ibv.qp_num, qp->sq.max_inline);
	request->sges = sges;
	request->num_sge = (uint8_t)count;
	request->length = (uint32_t)length;
	return 0;
}

int sq_check_room(const struct qp *qp, uint32_t extra)
{
	return check_room(qp, extra);
}

int sq_check_opcode(const struct qp *qp, uint32_t opcode)
{
	return check_opcode(qp, opcode);
}

int sq_set_buffers(const struct qp *qp, struct request *request, const struct ibv_sge *sges,
		   size_t count)
{
	return set_buffers(qp, request, sges, count);
}

int sq_set_datagram(const struct qp *qp, struct request *request, struct ibv_ah *ah, uint32_t qpn,
		    uint32_t qkey)
{
	if (qp->ibv.qp_type != IBV_QPT_UD)
		return refuse(-EINVAL, "QP %#x is not UD, and takes no address", qp->ibv.qp_num);
	if (!ah || to_ah(ah)->pd_handle != qp->record->pd)
		return refuse(-EINVAL, "a datagram needs an address handle of its queue pair's PD");
	if (unlikely(to_ah(ah)->object.ended_at))
		return hooks.check_alive(&to_ah(ah)->object);
	request->datagram.address = to_ah(ah)->address;
	request->datagram.qpn = qpn & QPN_MASK;
	request->datagram.qkey = qkey;
	return 0;
}

int sq_set_tso(const struct qp *qp, struct request *request, const void *header,
	       uint16_t header_bytes, uint16_t mss)
{
	if (!header || !header_bytes || header_bytes > qp->sq.max_tso_header || !mss)
		return refuse(-EINVAL,
			      "a TSO request has a header of %u bytes and an MSS of %u, and QP %#x "
			      "has a max_tso_header of %u",
			      header ? header_bytes : 0, mss, qp->ibv.qp_num,
			      qp->sq.max_tso_header);
	request->datagram.header = header;
	request->datagram.header_bytes = header_bytes;
	request->datagram.mss = mss;
	return 0;
}

int sq_set_bind(struct request *request, struct ibv_mw *mw, uint32_t key,
		const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != IBV_MW_TYPE_2)
		return refuse(-EINVAL,
			      "a bind request needs a type 2 window; type 1 has ibv_bind_mw");
	request->bind = mw_describe_bind(to_mw(mw), key, info);
	return 0;
}

static ALWAYS_INLINE int translate(const struct qp *qp, const struct ibv_send_wr *wr,
				   struct request *request)
{
	const struct opcode_info *info = &opcodes[wr->opcode];

	request->wr_id = wr->wr_id;
	request->done = 0;
	request->opcode = (uint8_t)wr->opcode;
	request->flags = (uint8_t)(wr->send_flags & (PLAIN_SEND_FLAGS | IBV_SEND_INLINE));
	request->immediate = wr->imm_data;
	if (unlikely(info->is_local)) {
		set_buffers(qp, request, NULL, 0);
		if (wr->opcode == WR_REGISTER)
			return refuse(-EINVAL, "only <softhca/dv.h> can post opcode %u",
				      wr->opcode);
		return wr->opcode != IBV_WR_BIND_MW
			       ? 0
			       : sq_set_bind(request, wr->bind_mw.mw, wr->bind_mw.rkey,
					     &wr->bind_mw.bind_info);
	}

	int ret = set_buffers(qp, request, wr->sg_list, (size_t)wr->num_sge);

	request->remote.srqn = wr->qp_type.xrc.remote_srqn;
	if (info->remote_access == IBV_ACCESS_REMOTE_ATOMIC) {
		request->remote.address = wr->wr.atomic.remote_addr;
		request->remote.rkey = wr->wr.atomic.rkey;
		request->remote.compare_add = wr->wr.atomic.compare_add;
		request->remote.swap = wr->wr.atomic.swap;
	} else if (info->remote_access) {
		request->remote.address = wr->wr.rdma.remote_addr;
		request->remote.rkey = wr->wr.rdma.rkey;
	} else if (qp->ibv.qp_type == IBV_QPT_UD && !ret) {
		ret = sq_set_datagram(qp, request, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
				      wr->wr.ud.remote_qkey);
	}
	if (unlikely(wr->opcode == IBV_WR_TSO) && !ret)
		ret = sq_set_tso(qp, request, wr->tso.hdr, wr->tso.hdr_sz, wr->tso.mss);
	return ret;
}

NOINLINE void sq_enqueue(struct qp *qp, const struct request *request)
{
	struct request *slot = sq_slot(&qp->sq, 0);

	*slot = *request;
	sq_keep_buffers(slot);
	if (slot->opcode == IBV_WR_TSO)
		sq_keep_header(&qp->sq, slot);
	qp->sq.posted++;
	if (qp->state != IBV_QPS_RTS)
		sq_run(qp, false);
}

/* With `execute`, a request ends before the next begins, so a fence has nothing to wait for. */
static ALWAYS_INLINE void submit(struct qp *qp, struct request *request)
{
	struct sq *sq = &qp->sq;

	if (debugging())
		hooks.posted(qp, request, sq->posted);
	if (likely(qp->state == IBV_QPS_RTS && sq->executed == sq->posted && !qp->transport->run)) {
		sq->posted++;
		if (likely(sq_execute(qp, request, false)))
			return;
		sq->posted--;
	}
	sq_enqueue(qp, request);
}

static NOINLINE int post_one(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct request request;
	int ret = check_room(qp, 0);

	if (!ret && !(ret = check_opcode(qp, wr->opcode)) && !(ret = translate(qp, wr, &request)))
		submit(qp, &request);
	return ret;
}

static ALWAYS_INLINE bool post_express(struct qp *qp, const struct ibv_send_wr *wr)
{
	struct sq *sq = &qp->sq;

	if (unlikely(qp->state != IBV_QPS_RTS || sq->executed != sq->posted || !has_room(sq, 0) ||
		     wr->num_sge != 1 || !qp->transport->express || debugging()))
		return false;

	uint32_t length = wr->sg_list->length;

	if (unlikely(wr->send_flags & IBV_SEND_INLINE && length > sq->max_inline) ||
	    unlikely(!qp->transport->express(qp, wr)))
		return false;
	sq->posted++;
	sq_finish(qp, wr->wr_id, wr->opcode, wr->send_flags, length, IBV_WC_SUCCESS);
	return true;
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

	struct ibv_send_wr joined = *wr;

	joined.sg_list = &whole;
	joined.num_sge = 1;
	return post_express(qp, &joined);
}

static ALWAYS_INLINE void begin_posting(struct qp *qp)
{
	if (unlikely(qp->extended))
		lock_acquire(&qp->batch_lock, LOCK_BATCH);
	lock_acquire(&qp->lock, LOCK_QP);
}

static ALWAYS_INLINE void end_posting(struct qp *qp)
{
	if (unlikely(qp->transport->run))
		sq_run(qp, false);
	lock_release(&qp->lock, LOCK_QP);
	if (unlikely(qp->extended))
		lock_release(&qp->batch_lock, LOCK_BATCH);
}

int sq_post(struct qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	int ret = 0;

	/* The line comes from the other core while the locks are taken and the checks run. */
	if (likely(wr) && wr->opcode == IBV_WR_RDMA_WRITE)
		prefetch_for_write(wr->wr.rdma.remote_addr + load_relaxed(&qp->sq.write_delta));
	if (object_is_inherited(&qp->object)) {
		*bad = wr;
		return object_check(&qp->object);
	}
	begin_posting(qp);
	for (; wr; wr = wr->next) {
		if (post_express(qp, wr) || (wr->num_sge > 1 && wr->send_flags & IBV_SEND_INLINE &&
					     post_express_joined(qp, wr)))
			continue;
		if ((ret = post_one(qp, wr))) {
			*bad = wr;
			break;
		}
	}
	end_posting(qp);
	return ret;
}

int sq_post_batch(struct qp *qp)
{
	int ret = qp->sq.batch_count ? check_room(qp, 0) : 0;

	if (ret)
		return ret;
	for (uint32_t i = 0; debugging() && i < qp->sq.batch_count; i++)
		hooks.posted(qp, sq_request(&qp->sq, qp->sq.posted + i), qp->sq.posted + i);
	qp->sq.posted += qp->sq.batch_count;
	qp->sq.batch_count = 0;
	if (!qp->sq.wait)
		sq_run(qp, false);
	return 0;
}

int sq_post_bind(struct qp *qp, struct mw *mw, const struct ibv_mw_bind *bind)
{
	struct request request = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.flags = (uint8_t)(bind->send_flags & (IBV_SEND_FENCE | IBV_SEND_SIGNALED)),
		.bind = mw_describe_bind(mw, ibv_inc_rkey(mw->ibv.rkey), &bind->bind_info),
	};

	if (object_is_inherited(&qp->object))
		return object_check(&qp->object);
	begin_posting(qp);

	int ret = check_room(qp, 0);

	if (!ret && !(ret = check_opcode(qp, IBV_WR_BIND_MW))) {
		mw->ibv.rkey = request.bind.key;
		submit(qp, &request);
	}
	end_posting(qp);
	return ret;
}
