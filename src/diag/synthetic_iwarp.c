#include "diag/synthetic.h"

#include "ipc/capture_feed.h"
#include "transport/iwarp/segments.h"
#include "transport/iwarp/tcp.h"

#define TCP_SEGMENT_BYTES (32 * KIB)

void synthesize_segment(const struct qp *qp, const struct segment *segment,
			const struct scatter_list *payload, bool is_inbound)
{
	const struct stream_terms *terms = iwarp_tcp_terms(qp);
	struct capture_record record = { CAPTURE_SEGMENT,
					 is_inbound ? udp_tuple_reversed(&terms->ends)
						    : terms->ends,
					 .has_crc = terms->has_crc, .segment = *segment };
	struct iovec pieces[MAX_SGE];

	capture_send_from(qp->session, &record, pieces, match_iovecs(payload, pieces));
}

static void show_data(struct qp *qp, struct request *request, struct segment segment,
		      bool is_inbound)
{
	struct scatter_list list, part;
	struct visit *visit;

	while (!segment.is_last &&
	       !request_open(qp->session, request, qp->record->pd, &list, &visit)) {
		segment.length = (uint32_t)min_u64(request->length - segment.message_offset,
						   TCP_SEGMENT_BYTES);
		segment.is_last = segment.message_offset + segment.length == request->length;
		match_slice(&list, segment.message_offset, segment.length, &part);
		synthesize_segment(qp, &segment, &part, is_inbound);
		visit_end(visit);
		segment.message_offset += segment.length;
		segment.sink.offset += segment.length;
	}
}

static struct segment numbered(const struct qp *qp, struct segment segment)
{
	enum ddp_queue queue = rdmap_queue(segment.opcode);

	if (queue != DDP_TAGGED)
		segment.msn = ++qp->debug_state->msns[queue];
	return segment;
}

void synthesize_iwarp_request(struct qp *qp, struct request *request)
{
	struct segment segment = numbered(qp, segments_begin(request, qp->sq.executed));

	if (request_awaits_reply(request))
		synthesize_segment(qp, &segment, NULL, false);
	else
		show_data(qp, request, segment, false);
	if (request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		segment = numbered(qp, segments_immediate(request));
		synthesize_segment(qp, &segment, NULL, false);
	}
}

void synthesize_iwarp_response(struct qp *qp, struct request *request)
{
	struct scatter_list list;
	struct visit *visit;

	if (request->opcode == IBV_WR_RDMA_READ) {
		show_data(qp, request,
			  (struct segment){ RDMAP_READ_RESPONSE, .sink = segments_sink(request) },
			  true);
	} else if (request_awaits_reply(request) &&
		   !request_open(qp->session, request, qp->record->pd, &list, &visit)) {
		struct segment segment =
			numbered(qp, (struct segment){ RDMAP_ATOMIC_RESPONSE, true,
						       .request_id = qp->sq.executed });

		request_copy_out(&list, (uint8_t *)&segment.original);
		visit_end(visit);
		synthesize_segment(qp, &segment, NULL, true);
	}
}
