#include "mlx5/queues.h"

#include "hca/cqe_ring.h"
#include "mlx5/doorbells.h"
#include "mlx5/umr.h"

/* More requests than this wait in the ring, as they do on hardware. */
#define MAX_FETCHED 256
#define MAX_LOG_CQ 22

static int pin_doorbell_record(struct fw_object *object, uint64_t address, bool is_shared,
			       struct dma_place *place)
{
	if (address % sizeof(__be32))
		return refuse(-EINVAL,
			      "the doorbell record at %#" PRIx64 " is not aligned to 4 bytes",
			      address);
	return fw_pin(object, PIN_DOORBELL_RECORD, (struct span){ address, DOORBELL_RECORD_BYTES },
		      is_shared, place);
}

static int pin_cqes(struct fw_cq *cq, enum fw_pin pin, const struct fw_cq_spec *spec,
		    struct cqe_buffer *buffer)
{
	if ((spec->cqe_bytes != sizeof(struct cqe) && spec->cqe_bytes != 2 * sizeof(struct cqe)) ||
	    spec->log_size > MAX_LOG_CQ)
		return refuse(
			-EINVAL,
			"a CQ has 2^%u CQEs of %u bytes, and may have up to 2^%u, of 64 or 128",
			spec->log_size, spec->cqe_bytes, MAX_LOG_CQ);
	if (spec->cqes % sizeof(struct cqe))
		return refuse(-EINVAL, "the CQEs at %#" PRIx64 " are not aligned to 64 bytes",
			      spec->cqes);
	buffer->log_size = (uint8_t)spec->log_size;
	buffer->log_stride = (uint8_t)log2_ceil(spec->cqe_bytes);
	return fw_pin(&cq->object, pin,
		      (struct span){ spec->cqes, spec->cqe_bytes << spec->log_size }, true,
		      &buffer->cqes);
}

int fw_cq_attach(struct fw_cq *cq, struct cq *core, const struct fw_cq_spec *spec)
{
	struct cqe_ring ring = { .ignores_overrun = spec->ignores_overrun,
				 .number = cq->object.number };

	cq->cq = core;
	cq->object.core = &core->object;
	cq->ring_pin = PIN_RING;
	return pin_cqes(cq, PIN_RING, spec, ring.buffers) ?: pin_doorbell_record(&cq->object, spec->doorbell_record, true, &ring.doorbell_record) ?: cqe_ring_attach(core, &ring);
}

int fw_cq_resize(struct fw_cq *cq, const struct fw_cq_spec *spec)
{
	enum fw_pin other = cq->ring_pin == PIN_RING ? PIN_SECOND_RING : PIN_RING;
	struct cqe_buffer buffer = { 0 };
	int ret = pin_cqes(cq, other, spec, &buffer) ?: cqe_ring_resize(cq->cq, &buffer);

	fw_unpin(&cq->object, ret ? other : cq->ring_pin);
	if (!ret)
		cq->ring_pin = other;
	return ret;
}

static int attach_receives(struct fw_object *object, struct rq *rq,
			   const struct fw_receive_ring *given, struct dma_place doorbell_record)
{
	struct wqe_ring ring = { .doorbell_record = doorbell_record,
				 .number = object->place,
				 .log_stride = (uint8_t)given->log_stride,
				 .first_segment = given->has_header,
				 .is_list = given->is_list };

	if (given->log_size > MAX_LOG_RING || given->log_stride > log2_ceil(MAX_RECEIVE_WQE_BYTES))
		return refuse(-EINVAL,
			      "a receive queue has 2^%u WQEs of 2^%u bytes, and may have up to "
			      "2^%u of %u",
			      given->log_size, given->log_stride, MAX_LOG_RING,
			      MAX_RECEIVE_WQE_BYTES);
	return fw_pin(object, PIN_SECOND_RING,
		      (struct span){ given->wqes, 1U << (given->log_size + given->log_stride) },
		      true, &ring.wqes)
		       ?: rq_attach_ring(rq, &ring, given->log_size);
}

int fw_srq_attach(struct fw_object *srq, struct srq *core, const struct fw_receive_ring *ring,
		  uint64_t doorbell_record)
{
	struct dma_place place;

	srq->core = &core->object;
	return pin_doorbell_record(srq, doorbell_record, true, &place)
		       ?: attach_receives(srq, &core->rq, ring, place);
}

static int attach_sends(struct fw_qp *qp, const struct fw_qp_spec *spec)
{
	uint32_t blocks = spec->send_blocks;

	if (blocks & (blocks - 1) || blocks > 1U << MAX_LOG_RING)
		return refuse(-EINVAL,
			      "a send queue of %u basic blocks is no power of two up to 2^%u",
			      blocks, MAX_LOG_RING);
	if (spec->send_wqes % SEGMENT_BYTES)
		return refuse(-EINVAL, "the send queue at %#" PRIx64 " is not aligned to %u bytes",
			      spec->send_wqes, SEGMENT_BYTES);
	if (spec->log_streams > MAX_LOG_STREAMS || spec->log_failed_streams > MAX_LOG_STREAMS)
		return refuse(-EINVAL, "a DCI may have up to 2^%u streams", MAX_LOG_STREAMS);

	int ret = fw_pin(&qp->object, PIN_RING,
			 (struct span){ spec->send_wqes, blocks * BASIC_BLOCK_BYTES }, false,
			 &qp->wqes)
			  ?: sq_reshape(&qp->qp->sq,
					qp->qp->type == QPT_DCI
						? 1
						: (uint32_t)min_u64(blocks, MAX_FETCHED),
					qp->qp->type == frame_qp_type(qp->qp->session)
						? MAX_TSO_HEADER_BYTES
						: 0);

	qp->blocks = ret ? 0 : blocks;
	qp->stream_count = 1U << spec->log_streams;
	qp->max_failed_streams = 1U << spec->log_failed_streams;
	return ret;
}

static int refuse_to_send(struct qp *qp, UNUSED struct request *request, UNUSED bool will_sleep)
{
	return refuse(IBV_WC_LOC_QP_OP_ERR, "queue %#x has no way to a port", qp->qpn);
}

const struct transport fw_local_only = { qp_create_nothing, qp_do_nothing, qp_do_nothing,
					 refuse_to_send, .sends_no_packets = true };

static void forget_qp(struct fw_object *object)
{
	umr_forget_qp(container_of(object, struct fw_qp, object));
}

int fw_qp_attach(struct fw_qp *qp, struct qp *core, const struct fw_qp_spec *spec)
{
	int ret = 0;

	qp->qp = core;
	qp->ops = fw_send_ring;
	qp->object.core = &core->object;
	qp->object.number = core->qpn;
	qp->object.forget = forget_qp;
	list_init(&qp->signature_keys);
	if (spec->send_blocks || spec->receives)
		ret = pin_doorbell_record(&qp->object, spec->doorbell_record, spec->receives,
					  &qp->doorbell_record);
	if (ret ||
	    (spec->receives && (ret = attach_receives(&qp->object, &core->own_rq, spec->receives,
						      qp->doorbell_record))) ||
	    (spec->send_blocks && (ret = attach_sends(qp, spec))))
		return ret;
	core->record->user_index = spec->user_index & QPN_MASK;
	core->record->dc_key = spec->dc_key;
	core->ring = &qp->ops;
	return 0;
}
