#include "mlx5/doorbells.h"

#include "hca/cqe.h"
#include "hca/dma.h"
#include "hca/qp_flush.h"
#include "hca/qpn.h"
#include "hca/sq_post.h"
#include "ipc/explain.h"
#include "mlx5/umr.h"
#include "mlx5/wqe.h"

#define ARM_SOLICITED (1U << 24)
#define NEVER_ARMED UINT32_MAX

/* ---- Fetching ---- */

static NOINLINE bool check_mapped(struct fw_qp *qp, uint64_t quiesces)
{
	struct arena *arena = &qp->qp->session->arena;
	struct span span;

	if (key_check(arena, (struct key_use){ 0 },
		      dma_range(qp->wqes, 0, qp->blocks * BASIC_BLOCK_BYTES), &span) ||
	    key_check(arena, (struct key_use){ 0 },
		      dma_range(qp->doorbell_record, 0, DOORBELL_RECORD_BYTES), &span))
		return false;
	qp->mapped_at = quiesces + 1;
	return true;
}

/* On a visit at home, from the send ring or the doorbell record. */
static ALWAYS_INLINE bool read_own(struct fw_qp *qp, struct ibv_sge range, void *to)
{
	uint64_t quiesces = load_acquire(&qp->qp->session->member->quiesces);

	if (unlikely(qp->mapped_at != quiesces + 1) && !check_mapped(qp, quiesces))
		return dma_read_own(qp->qp->session, range, to);
	memcpy(to, to_pointer(range.addr), range.length);
	return true;
}

static ALWAYS_INLINE bool read_blocks(struct fw_qp *qp, uint32_t counter, uint8_t *to)
{
	return read_own(qp,
			dma_range(qp->wqes,
				  (uint64_t)(counter & (qp->blocks - 1)) * BASIC_BLOCK_BYTES,
				  BASIC_BLOCK_BYTES),
			to);
}

/* Returns how many basic blocks the WQE takes, or 0 if the ring does not have it whole. */
static ALWAYS_INLINE uint32_t fetch(struct fw_qp *qp, struct wqe *wqe)
{
	uint32_t waiting = (uint16_t)(qp->announced - qp->fetched), blocks = 1;
	struct visit *visit = visit_begin_at_home(qp->qp->session);
	bool is_read = likely(visit) && read_blocks(qp, qp->fetched, wqe->bytes);

	if (likely(is_read)) {
		wqe->length = (wqe->control.segments & WQE_SEGMENTS_MASK) * SEGMENT_BYTES;
		for (; is_read && blocks * BASIC_BLOCK_BYTES < wqe->length; blocks++)
			is_read = read_blocks(qp, qp->fetched + blocks,
					      wqe->bytes + (size_t)blocks * BASIC_BLOCK_BYTES);
	}
	if (likely(visit))
		visit_end(visit);
	if (unlikely(!is_read))
		return refuse(0, "the send queue's buffer has been unmapped");
	if (unlikely(waiting > qp->blocks))
		return refuse(0,
			      "the send counter of the doorbell record is %u, which is %u basic "
			      "blocks ahead in a queue of %u",
			      qp->announced, waiting, qp->blocks);
	if (unlikely(blocks > waiting))
		return refuse(0,
			      "ctrl.ds is %u, which takes %u basic blocks, and the doorbell record "
			      "has posted %u",
			      wqe->length / SEGMENT_BYTES, blocks, waiting);
	return blocks;
}

/* The error comes in its turn, after the requests before it. */
static COLD void turn_into_error(struct request *request, enum ibv_wc_status status)
{
	*request = (struct request){ request->wr_id, .opcode = WR_OF_RING, .immediate = status,
				     .extra = strdup(explain_reason()) };
	request->flags = request->extra ? REQUEST_HAS_EXTRA : 0;
	explain_forget();
}

static enum ibv_wc_status perform(const struct qp *qp, const struct request *request)
{
	if (request->immediate)
		return refuse((enum ibv_wc_status)request->immediate, "%s",
			      request->extra ? (const char *)request->extra : "");
	return request->extra ? wqe_perform(fw_qp_of(qp), request->extra) : IBV_WC_SUCCESS;
}

/* ---- Streams ---- */

static enum ibv_wc_status enter_stream(struct fw_qp *qp, const struct control_segment *control)
{
	uint32_t stream = (uint32_t)control->stream[0] << 8 | control->stream[1];

	qp->stream = stream % qp->stream_count;
	return bit_is_set(qp->failed_streams, qp->stream)
		       ? refuse(IBV_WC_WR_FLUSH_ERR, "stream %u is in error", qp->stream)
		       : IBV_WC_SUCCESS;
}

static bool survives(struct qp *core)
{
	struct fw_qp *qp = fw_qp_of(core);

	if (core->type != QPT_DCI)
		return false;
	qp->failed_stream_count += !bit_is_set(qp->failed_streams, qp->stream);
	bit_set(qp->failed_streams, qp->stream);
	return qp->failed_stream_count < qp->max_failed_streams;
}

bool fw_revive_stream(struct fw_qp *qp, uint32_t stream)
{
	stream %= qp->stream_count ?: 1;
	if (!bit_is_set(qp->failed_streams, stream))
		return false;
	qp->failed_stream_count--;
	qp->failed_streams[stream / 64] &= ~(1ULL << stream % 64);
	return true;
}

/* ---- Running ---- */

/* A fenced WQE waits until all before it have ended, and the queue stops there if one failed its
 * check. */
static COLD bool stops_at_fence(struct fw_qp *qp)
{
	struct qp *core = qp->qp;

	if (core->sq.executed != core->sq.posted)
		return true;
	if (core->state != IBV_QPS_RTS || !umr_take_signature_errors(qp))
		return false;
	qp_close(core, IBV_QPS_SQD);
	qp_raise(core, IBV_EVENT_SQ_DRAINED);
	return true;
}

static NOINLINE void submit(struct fw_qp *qp, const struct wqe *wqe, uint32_t blocks)
{
	enum ibv_wc_status status = blocks ? IBV_WC_SUCCESS : refuse_as(IBV_WC_LOC_QP_OP_ERR);
	struct ibv_sge sges[MAX_SGE];
	struct request request;

	request.wr_id =
		(uint64_t)(blocks ? wqe->control.opcode : 0) << WR_ID_OPCODE_SHIFT | qp->fetched;
	if (unlikely(qp->qp->type == QPT_DCI) && !status)
		status = enter_stream(qp, &wqe->control);
	if (unlikely(status || (status = wqe_decode(qp, wqe, &request, sges))))
		turn_into_error(&request, status);
	qp->fetched = blocks ? (uint16_t)(qp->fetched + blocks) : qp->announced;
	qp->qp->sq.poster = waiter_name();
	sq_submit(qp->qp, &request);
}

/* Returns false if the WQE must stay in the ring for now. */
static ALWAYS_INLINE bool submit_next(struct fw_qp *qp)
{
	struct wqe wqe;
	uint32_t blocks = fetch(qp, &wqe);

	if (unlikely(qp->drains_at_signature_error) && blocks && wqe.control.flags & WQE_FENCE &&
	    stops_at_fence(qp))
		return false;
	if (likely(blocks) && wqe_try_express(qp, wqe.bytes, wqe.length))
		qp->fetched = (uint16_t)(qp->fetched + blocks);
	else
		submit(qp, &wqe, blocks);
	return true;
}

static ALWAYS_INLINE bool may_fetch(struct fw_qp *qp)
{
	struct qp *core = qp->qp;

	if (qp->fetched == qp->announced ||
	    (unlikely(core->state != IBV_QPS_RTS) && core->state < IBV_QPS_SQE))
		return false;
	store_relaxed(&core->sq.user.retired, core->sq.executed);
	return sq_has_room(&core->sq, 0);
}

static ALWAYS_INLINE void run(struct fw_qp *qp)
{
	if (unlikely(qp->is_running))
		return;
	qp->is_running = true;
	for (bool has_submitted = true; has_submitted;) {
		for (has_submitted = false; may_fetch(qp) && submit_next(qp);)
			has_submitted = unlikely(qp->qp->transport->run);
		if (has_submitted)
			sq_run(qp->qp, false);
	}
	qp->is_running = false;
}

static NOINLINE void resume(struct qp *core)
{
	run(fw_qp_of(core));
}

static void reset(struct qp *core)
{
	struct fw_qp *qp = fw_qp_of(core);

	qp->fetched = qp->announced = 0;
	qp->failed_stream_count = 0;
	qp->drains_at_signature_error = false;
	memset(qp->failed_streams, 0, sizeof(qp->failed_streams));
}

const struct send_ring fw_send_ring = { resume, reset, perform, survives };

static ALWAYS_INLINE bool read_counter(struct fw_qp *qp, __be32 *counter)
{
	struct visit *visit = visit_begin_at_home(qp->qp->session);

	if (unlikely(!visit))
		return false;

	bool is_read = read_own(
		qp,
		dma_range(qp->doorbell_record, RECORD_SENDS * sizeof(*counter), sizeof(*counter)),
		counter);

	visit_end(visit);
	atomic_thread_fence(memory_order_acquire);
	return is_read;
}

/* Most doorbells are for one short WQE, on a queue that is idle. */
static ALWAYS_INLINE bool try_in_place(struct fw_qp *qp)
{
	const __be32 *record = to_pointer(qp->doorbell_record.address);
	struct sq *sq = &qp->qp->sq;
	uint16_t next = qp->fetched + 1U;

	if (unlikely(qp->mapped_at != load_acquire(&qp->qp->session->member->quiesces) + 1 ||
		     qp->announced != qp->fetched || qp->drains_at_signature_error ||
		     (uint16_t)be32toh(__atomic_load_n(&record[RECORD_SENDS], __ATOMIC_ACQUIRE)) !=
			     next))
		return false;
	store_relaxed(&sq->user.retired, sq->executed);
	if (unlikely(!wqe_try_express(
		    qp,
		    to_pointer(qp->wqes.address +
			       (uint64_t)(qp->fetched & (qp->blocks - 1)) * BASIC_BLOCK_BYTES),
		    BASIC_BLOCK_BYTES)))
		return false;
	qp->fetched = qp->announced = next;
	return true;
}

static NOINLINE bool take_news(struct fw_qp *qp)
{
	__be32 counter;

	if (unlikely(!qp->blocks || qp->qp->state == IBV_QPS_RESET ||
		     !read_counter(qp, &counter)) ||
	    qp->announced == (uint16_t)be32toh(counter))
		return false;
	qp->announced = (uint16_t)be32toh(counter);
	run(qp);
	return true;
}

bool fw_ring_send(struct fw_qp *qp)
{
	scoped_lock(&qp->qp->lock, LOCK_QP);
	return try_in_place(qp) || take_news(qp);
}

static COLD void tell_stray(struct firmware *firmware, const char *kind, uint32_t number)
{
	explain("this process has no %s %#x", kind, number);
	if (firmware->hca->session.id)
		tell(&firmware->hca->session, "a doorbell is ignored");
}

static void arm(struct fw_cq *cq, uint32_t command)
{
	store_relaxed(&cq->last_arming, htobe32(command));
	cqe_ring_arm(cq->cq, command & CQ_INDEX_MASK, command & ARM_SOLICITED);
}

static NOINLINE void ring_arm(struct firmware *firmware, uint64_t value)
{
	uint32_t number = value & CQ_INDEX_MASK;
	struct fw_cq *cq = fw_at(firmware, FW_CQ, number);

	if (cq && cq->cq && cq->cq->ring)
		arm(cq, (uint32_t)(value >> 32));
	else
		tell_stray(firmware, "CQ", number);
}

const struct fw_object *fw_ring_doorbell(struct firmware *firmware, uint64_t offset, __be64 value)
{
	uint32_t qpn = (uint32_t)be64toh(value) >> 8;

	if (offset == UAR_ARM_CQ)
		ring_arm(firmware, be64toh(value));
	if (offset < UAR_SEND || offset % UAR_SEND_STRIDE)
		return NULL;

	struct fw_qp *qp = likely(firmware->hca->session.id)
				   ? fw_qp_of(qpn_find_own(firmware->hca, qpn))
				   : NULL;

	if (unlikely(!qp || !qp->blocks)) {
		tell_stray(firmware, "send queue in QP", qpn);
		return NULL;
	}
	fw_ring_send(qp);
	return &qp->object;
}

bool fw_poll_doorbells(struct firmware *firmware)
{
	struct hca *hca = firmware->hca;
	bool has_news = false;
	__be32 arming;

	table_for_each(struct qp, qp, &hca->qps)
		has_news |= qp->ring && fw_ring_send(fw_qp_of(qp));
	table_for_each(struct cq, core, &hca->cqs) {
		struct fw_cq *cq = core->ring ? fw_at(firmware, FW_CQ, core->ring->number) : NULL;

		if (cq &&
		    dma_read_own(&hca->session,
				 dma_range(core->ring->doorbell_record,
					   RECORD_ARMED * sizeof(arming), sizeof(arming)),
				 &arming) &&
		    arming != cq->last_arming) {
			arm(cq, be32toh(arming));
			has_news = true;
		}
	}
	return has_news;
}

static int write_mark(struct visit *visit, struct peer *self, const void *cq)
{
	__be32 mark = NEVER_ARMED;

	return dma_pass(visit, self,
			dma_range(((const struct cq *)cq)->ring->doorbell_record,
				  RECORD_ARMED * sizeof(mark), sizeof(mark)),
			&mark, true);
}

void fw_mark_unarmed(struct fw_cq *cq)
{
	if (!dma_work_at_home(cq->cq->session, write_mark, cq->cq))
		cq->last_arming = NEVER_ARMED;
}
