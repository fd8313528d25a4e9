/* The ibv_wr_* calls. A batch is built in the send queue, and runs whole or not at all. */
#include "front/verbs/verbs.h"

#include "hca/qp.h"

static struct qp *from_ex(struct ibv_qp_ex *ex)
{
	return container_of(ex, struct qp, ex);
}

static void check_addressed(struct qp *qp)
{
	if (qp->sq.batch_needs_address && !qp->sq.batch_error)
		qp->sq.batch_error = refuse(-EINVAL, "a datagram lacks ibv_wr_set_ud_addr");
}

static struct request *add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate)
{
	struct qp *qp = from_ex(ex);
	struct sq *sq = &qp->sq;

	check_addressed(qp);
	if (sq->batch_error || (sq->batch_error = sq_check_room(qp, sq->batch_count)) ||
	    (sq->batch_error = sq_check_opcode(qp, opcode)))
		return NULL;

	struct request *request = sq_slot(sq, sq->batch_count++);

	*request = (struct request){
		.wr_id = ex->wr_id,
		.opcode = (uint8_t)opcode,
		.flags = (uint8_t)(ex->wr_flags & PLAIN_SEND_FLAGS),
		.immediate = immediate,
	};
	sq->batch_request = request;
	sq->batch_needs_address = qp->ibv.qp_type == IBV_QPT_UD && !opcodes[opcode].is_local;
	return request;
}

struct request *verbs_wr_add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate)
{
	return add(ex, opcode, immediate);
}

static struct request *add_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				  uint64_t address, uint32_t immediate)
{
	struct request *request = add(ex, opcode, immediate);

	if (request) {
		request->remote.address = address;
		request->remote.rkey = rkey;
	}
	return request;
}

/* The request that a setter is for, or NULL if the batch has failed. */
static struct request *latest(struct sq *sq)
{
	if (!sq->batch_count && !sq->batch_error)
		sq->batch_error = refuse(-EINVAL, "an ibv_wr_set call came before any request");
	return sq->batch_error ? NULL : sq->batch_request;
}

static void set_buffers(struct ibv_qp_ex *ex, const struct ibv_sge *sges, size_t count,
			bool is_inline)
{
	struct qp *qp = from_ex(ex);
	struct request *request = latest(&qp->sq);

	if (!request)
		return;
	if (is_inline && opcodes[request->opcode].fills_buffers) {
		qp->sq.batch_error =
			refuse(-EINVAL, "a %s has no inline data", opcodes[request->opcode].name);
		return;
	}
	request->flags =
		(uint8_t)((request->flags & ~IBV_SEND_INLINE) | (is_inline ? IBV_SEND_INLINE : 0));
	qp->sq.batch_error = sq_set_buffers(qp, request, sges, count);
	if (!qp->sq.batch_error)
		sq_keep_buffers(request);
}

static void wr_set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *sges)
{
	set_buffers(ex, sges, count, false);
}

static void wr_set_sge(struct ibv_qp_ex *ex, uint32_t lkey, uint64_t address, uint32_t length)
{
	set_buffers(ex, &(struct ibv_sge){ address, length, lkey }, 1, false);
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ex, size_t count,
				    const struct ibv_data_buf *buffers)
{
	struct ibv_sge sges[MAX_SGE];

	for (size_t i = 0; i < count && i < MAX_SGE; i++)
		sges[i] = (struct ibv_sge){ .addr = (uintptr_t)buffers[i].addr,
					    .length = (uint32_t)min_u64(buffers[i].length,
									UINT32_MAX) };
	set_buffers(ex, sges, count, true);
}

static void wr_set_inline_data(struct ibv_qp_ex *ex, void *address, size_t length)
{
	wr_set_inline_data_list(ex, 1, &(struct ibv_data_buf){ address, length });
}

static void wr_set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey)
{
	struct qp *qp = from_ex(ex);
	struct request *request = latest(&qp->sq);

	if (request)
		qp->sq.batch_error = sq_set_datagram(qp, request, ah, qpn, qkey);
	qp->sq.batch_needs_address = false;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct request *request = latest(&from_ex(ex)->sq);

	if (request && from_ex(ex)->ibv.qp_type == IBV_QPT_XRC_SEND &&
	    !opcodes[request->opcode].is_local)
		request->remote.srqn = srqn;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	add(ex, IBV_WR_SEND, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	add(ex, IBV_WR_SEND_WITH_IMM, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_SEND_WITH_INV, rkey);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_bytes, uint16_t mss)
{
	struct qp *qp = from_ex(ex);
	struct request *request = add(ex, IBV_WR_TSO, 0);

	if (request && !(qp->sq.batch_error = sq_set_tso(qp, request, header, header_bytes, mss)))
		sq_keep_header(&qp->sq, request);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	add(ex, IBV_WR_LOCAL_INV, rkey);
}

static void wr_rdma_read(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	add_remote(ex, IBV_WR_RDMA_READ, rkey, address, 0);
}

static void wr_rdma_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address)
{
	add_remote(ex, IBV_WR_RDMA_WRITE, rkey, address, 0);
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      __be32 immediate)
{
	add_remote(ex, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address, immediate);
}

static void wr_atomic_cmp_swp(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			      uint64_t compare, uint64_t swap)
{
	struct request *request = add_remote(ex, IBV_WR_ATOMIC_CMP_AND_SWP, rkey, address, 0);

	if (request) {
		request->remote.compare_add = compare;
		request->remote.swap = swap;
	}
}

static void wr_atomic_fetch_add(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
				uint64_t addend)
{
	struct request *request = add_remote(ex, IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, address, 0);

	if (request)
		request->remote.compare_add = addend;
}

static void wr_atomic_write(struct ibv_qp_ex *ex, uint32_t rkey, uint64_t address,
			    const void *value)
{
	if (add_remote(ex, IBV_WR_ATOMIC_WRITE, rkey, address, 0))
		wr_set_inline_data(ex, (void *)value, ATOMIC_BYTES);
}

static void wr_bind_mw(struct ibv_qp_ex *ex, struct ibv_mw *mw, uint32_t rkey,
		       const struct ibv_mw_bind_info *info)
{
	struct request *request = add(ex, IBV_WR_BIND_MW, 0);

	if (request)
		from_ex(ex)->sq.batch_error = sq_set_bind(request, mw, rkey, info);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = from_ex(ex);

	if (object_is_inherited(&qp->object)) {
		qp->sq.batch_error = object_check(&qp->object);
		return;
	}
	lock_acquire(&qp->batch_lock, LOCK_BATCH);
	qp->sq.batch_count = 0;
	qp->sq.batch_error = 0;
	qp->sq.batch_needs_address = false;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct qp *qp = from_ex(ex);

	if (object_is_inherited(&qp->object))
		return;
	if (qp->sq.batch_count)
		sq_abandon(&qp->sq, qp->sq.posted, qp->sq.posted + qp->sq.batch_count);
	lock_release(&qp->batch_lock, LOCK_BATCH);
}

static int post_batch(struct qp *qp)
{
	check_addressed(qp);

	int ret = qp->sq.batch_error;

	if (!ret) {
		lock_acquire(&qp->lock, LOCK_QP);
		ret = sq_post_batch(qp);
		lock_release(&qp->lock, LOCK_QP);
	}
	return ret;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	int ret = CALL(ibv_wr_complete, from_ex(ex), post_batch(from_ex(ex)));

	wr_abort(ex);
	return as_errno(ret);
}

void verbs_add_wr_ops(struct ibv_qp_ex *qp)
{
	qp->wr_start = wr_start;
	qp->wr_complete = wr_complete;
	qp->wr_abort = wr_abort;
	qp->wr_send = wr_send;
	qp->wr_send_imm = wr_send_imm;
	qp->wr_send_inv = wr_send_inv;
	qp->wr_send_tso = wr_send_tso;
	qp->wr_local_inv = wr_local_inv;
	qp->wr_rdma_read = wr_rdma_read;
	qp->wr_rdma_write = wr_rdma_write;
	qp->wr_rdma_write_imm = wr_rdma_write_imm;
	qp->wr_atomic_cmp_swp = wr_atomic_cmp_swp;
	qp->wr_atomic_fetch_add = wr_atomic_fetch_add;
#ifdef SOFTHCA_OLD_VERBS
	from_ex(qp)->later_calls[0] = (void *)wr_atomic_write;
#else
	qp->wr_atomic_write = wr_atomic_write;
#endif
	qp->wr_bind_mw = wr_bind_mw;
	qp->wr_set_xrc_srqn = wr_set_xrc_srqn;
	qp->wr_set_ud_addr = wr_set_ud_addr;
	qp->wr_set_sge = wr_set_sge;
	qp->wr_set_sge_list = wr_set_sge_list;
	qp->wr_set_inline_data = wr_set_inline_data;
	qp->wr_set_inline_data_list = wr_set_inline_data_list;
}
