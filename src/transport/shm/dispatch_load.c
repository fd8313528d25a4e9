/* From a request to its frames: gathering, segmentation and checksums. */
#include "proto/offload.h"
#include "transport/shm/dispatch.h"

static ALWAYS_INLINE int copy_payload(const struct qp *qp, struct request *request, uint32_t length,
				      uint8_t *to)
{
	struct visit *visit = visit_begin_at_home(qp->session);
	struct scatter_list list, part;

	if (unlikely(!visit))
		return refuse(IBV_WC_LOC_QP_OP_ERR, "the fabric has too many threads");

	enum ibv_wc_status status = request_gather(qp->session, request, qp->record->pd, &list);

	if (likely(!status && length == request->length)) {
		request_copy_out(&list, to);
	} else if (!status) {
		match_slice(&list, request->done, length, &part);
		request_copy_out(&part, to);
	}
	visit_end(visit);
	return (int)status;
}

static ALWAYS_INLINE void parse(struct dispatch *dispatch)
{
	dispatch->malformed =
		frame_parse(&dispatch->pipeline.frame,
			    dispatch->pipeline.session->subnet ? FRAME_IPOIB : FRAME_ETHERNET,
			    dispatch->bytes, dispatch->pipeline.length);
}

/* A guess, since it is not on a visit. Delivery checks the key again. */
static bool is_one_plain_buffer(const struct qp *qp, const struct request *request)
{
	struct span span;

	return request->num_sge == 1 && !(request->flags & IBV_SEND_INLINE) &&
	       !key_check(&qp->session->arena, request_key_use(qp->record->pd, false),
			  *request->sges, &span);
}

static int load_segment(struct dispatch *dispatch, const struct qp *qp, struct request *request,
			uint32_t limit, bool may_leave_tail)
{
	struct pipeline *pipeline = &dispatch->pipeline;
	uint32_t header_bytes = request->datagram.header_bytes, offset = request->done;
	uint32_t length = (uint32_t)min_u64(request->datagram.mss, request->length - offset);

	bool is_begun = offset && pipeline->frame.at.payload; /* the last segment's findings hold */

	pipeline->length = header_bytes + length;
	if (pipeline->length > limit || request->length > MAX_TSO_BYTES)
		return refuse(IBV_WC_LOC_LEN_ERR,
			      "a TSO request has %u bytes in segments of %u, and the limits are %u "
			      "and %u",
			      request->length, pipeline->length, MAX_TSO_BYTES, limit);
	memcpy(dispatch->bytes, request->datagram.header, header_bytes);

	if (may_leave_tail && is_begun && is_one_plain_buffer(qp, request))
		dispatch->tail = (struct ibv_sge){ request->sges->addr + offset, length,
						   request->sges->lkey };

	int status = dispatch->tail.length
			     ? 0
			     : copy_payload(qp, request, length, dispatch->bytes + header_bytes);

	if (status)
		return status;
	request->done += length;
	if (!is_begun)
		parse(dispatch);
	if (dispatch->malformed || !(pipeline->frame.key.layers[OUTER].parts & HAS_PORTS) ||
	    pipeline->frame.at.payload != header_bytes)
		return refuse(IBV_WC_LOC_QP_OP_ERR,
			      "a TSO request's header of %u bytes does not end with its TCP or UDP "
			      "header",
			      header_bytes);
	offload_segment(&pipeline->frame, dispatch->bytes, pipeline->length, offset,
			request->datagram.mss, request->done == request->length);
	return IBV_WC_SUCCESS;
}

static ALWAYS_INLINE void check(struct dispatch *dispatch, const struct qp *qp, bool fills)
{
	struct pipeline *pipeline = &dispatch->pipeline;

	pipeline->source_qpn = qp->source->qpn;
	pipeline->loop_group = qp_loop_group(qp);
	dispatch->trailer.checksum_ok =
		!dispatch->malformed &&
		(fills ? offload_fill(&pipeline->frame, dispatch->bytes, pipeline->length)
		       : offload_verify(&pipeline->frame, dispatch->bytes, pipeline->length));
}

int dispatch_load(struct dispatch *dispatch, const struct qp *qp, struct request *request,
		  uint32_t limit, bool may_leave_tail)
{
	int status;

	dispatch->tail.length = 0;
	if (request->opcode == IBV_WR_TSO) {
		status = load_segment(dispatch, qp, request, limit, may_leave_tail);
	} else if (request->length > limit) {
		status = refuse(IBV_WC_LOC_LEN_ERR, "a frame has %u bytes, and the limit is %u",
				request->length, limit);
	} else if (!(status = copy_payload(qp, request, request->length, dispatch->bytes))) {
		dispatch->pipeline.length = request->length;
		parse(dispatch);
	}
	if (dispatch->tail.length && !status)
		dispatch->head_sum = offload_begin_fill(&dispatch->pipeline.frame, dispatch->bytes,
							dispatch->pipeline.length);
	else if (!status)
		check(dispatch, qp,
		      request->opcode == IBV_WR_TSO || request->flags & IBV_SEND_IP_CSUM);
	return status;
}

bool dispatch_load_plain(struct dispatch *dispatch, const struct qp *qp, struct request_head head,
			 struct ibv_sge sge)
{
	struct span span = { sge.addr };
	struct visit *visit =
		sge.length - 1 < MAX_FRAME_BYTES ? visit_begin_at_home(qp->session) : NULL;

	if (unlikely(!visit))
		return false;

	bool is_good =
		head.flags & IBV_SEND_INLINE ||
		!key_check(&qp->session->arena, request_key_use(qp->record->pd, false), sge, &span);

	if (likely(is_good))
		copy_frame(dispatch->bytes, to_pointer(span.address), sge.length);
	visit_end(visit);
	if (unlikely(!is_good))
		return false;
	dispatch->pipeline.length = sge.length;
	dispatch->tail.length = 0;
	parse(dispatch);
	check(dispatch, qp, head.flags & IBV_SEND_IP_CSUM);
	return true;
}
