#include "front/verbs/wr.h"

#include "front/verbs/send.h"

static struct qp *from_ex(struct ibv_qp_ex *ex)
{
	return &container_of(ex, struct qp_handle, ex)->qp;
}

static struct batch *batch_of(const struct qp *qp)
{
	return &qp_handle(qp)->batch;
}

static void check_addressed(struct qp *qp)
{
	if (batch_of(qp)->needs_address && !batch_of(qp)->error)
		batch_of(qp)->error = refuse(-EINVAL, "a datagram lacks ibv_wr_set_ud_addr");
}

struct request *wr_add(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t immediate)
{
	struct qp *qp = from_ex(ex);
	struct batch *batch = batch_of(qp);

	check_addressed(qp);
	if (batch->error || (batch->error = sq_check_room(qp, batch->count)) ||
	    (batch->error = sq_check_opcode(qp, opcode)))
		return NULL;

	struct request *request = sq_slot(&qp->sq, batch->count++);

	*request = (struct request){
		.wr_id = ex->wr_id,
		.opcode = (uint8_t)opcode,
		.flags = (uint8_t)(ex->wr_flags & PLAIN_SEND_FLAGS),
		.immediate = immediate,
	};
	batch->latest = request;
	batch->needs_address = qp->type == IBV_QPT_UD && !opcodes[opcode].is_local;
	return request;
}

static struct request *add_remote(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint32_t rkey,
				  uint64_t address, uint32_t immediate)
{
	struct request *request = wr_add(ex, opcode, immediate);

	if (request) {
		request->remote.address = address;
		request->remote.rkey = rkey;
	}
	return request;
}

/* The request that a setter is for, or NULL if the batch has failed. */
static struct request *latest(struct batch *batch)
{
	if (!batch->count && !batch->error)
		batch->error = refuse(-EINVAL, "an ibv_wr_set call came before any request");
	return batch->error ? NULL : batch->latest;
}

static void set_buffers(struct ibv_qp_ex *ex, const struct ibv_sge *sges, size_t count,
			bool is_inline)
{
	struct qp *qp = from_ex(ex);
	struct request *request = latest(batch_of(qp));

	if (!request)
		return;
	if (is_inline && opcodes[request->opcode].fills_buffers) {
		batch_of(qp)->error =
			refuse(-EINVAL, "a %s has no inline data", opcodes[request->opcode].name);
		return;
	}
	request->flags =
		(uint8_t)((request->flags & ~IBV_SEND_INLINE) | (is_inline ? IBV_SEND_INLINE : 0));
	batch_of(qp)->error = sq_set_buffers(qp, request, sges, count);
	if (!batch_of(qp)->error)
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
	struct request *request = latest(batch_of(qp));

	if (request)
		batch_of(qp)->error = send_set_datagram(qp, request, ah, qpn, qkey);
	batch_of(qp)->needs_address = false;
}

static void wr_set_xrc_srqn(struct ibv_qp_ex *ex, uint32_t srqn)
{
	struct request *request = latest(batch_of(from_ex(ex)));

	if (request && from_ex(ex)->type == IBV_QPT_XRC_SEND && !opcodes[request->opcode].is_local)
		request->remote.srqn = srqn;
}

static void wr_send(struct ibv_qp_ex *ex)
{
	wr_add(ex, IBV_WR_SEND, 0);
}

static void wr_send_imm(struct ibv_qp_ex *ex, __be32 immediate)
{
	wr_add(ex, IBV_WR_SEND_WITH_IMM, immediate);
}

static void wr_send_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	wr_add(ex, IBV_WR_SEND_WITH_INV, rkey);
}

static void wr_send_tso(struct ibv_qp_ex *ex, void *header, uint16_t header_bytes, uint16_t mss)
{
	struct qp *qp = from_ex(ex);
	struct request *request = wr_add(ex, IBV_WR_TSO, 0);

	if (request && !(batch_of(qp)->error = sq_set_tso(qp, request, header, header_bytes, mss)))
		sq_keep_header(&qp->sq, request);
}

static void wr_local_inv(struct ibv_qp_ex *ex, uint32_t rkey)
{
	wr_add(ex, IBV_WR_LOCAL_INV, rkey);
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
	struct request *request = wr_add(ex, IBV_WR_BIND_MW, 0);

	if (request)
		batch_of(from_ex(ex))->error = send_set_bind(request, mw, rkey, info);
}

static void wr_start(struct ibv_qp_ex *ex)
{
	struct qp *qp = from_ex(ex);

	if (object_is_inherited(&qp->object)) {
		batch_of(qp)->error = object_check(&qp->object);
		return;
	}
	lock_acquire(&batch_of(qp)->lock, LOCK_BATCH);
	batch_of(qp)->count = 0;
	batch_of(qp)->error = 0;
	batch_of(qp)->needs_address = false;
}

static void wr_abort(struct ibv_qp_ex *ex)
{
	struct qp *qp = from_ex(ex);

	if (object_is_inherited(&qp->object))
		return;
	if (batch_of(qp)->count)
		sq_abandon(qp, qp->sq.posted, qp->sq.posted + batch_of(qp)->count);
	lock_release(&batch_of(qp)->lock, LOCK_BATCH);
}

static int post_batch(struct qp *qp)
{
	check_addressed(qp);

	int ret = batch_of(qp)->error;

	if (!ret) {
		scoped_lock(&qp->lock, LOCK_QP);
		if (!(ret = sq_commit(qp, batch_of(qp)->count)))
			batch_of(qp)->count = 0;
	}
	return ret;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
	int ret = CALL(ibv_wr_complete, from_ex(ex), post_batch(from_ex(ex)));

	wr_abort(ex);
	return as_errno(ret);
}

void wr_start_using(struct qp_handle *handle)
{
	struct ibv_qp_ex *qp = &handle->ex;

	pd_init_lock(handle->qp.pd, &handle->batch.lock);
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
	handle->later_calls[0] = (void *)wr_atomic_write;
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
