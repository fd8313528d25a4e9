/* What an RDMAP stream sends: the send queue's requests, and responses to the peer's. */
#include "transport/iwarp/iwarp.h"

#include "hca/qp_state.h"
#include "hca/requester.h"
#include "ipc/capture_feed.h"
#include "proto/mpa.h"
#include "transport/iwarp/segments.h"
#include "util/os.h"

#define BURST_BYTES (256 * KIB)
#define BURSTS_IN_A_TURN 32

/*
 * Outside the peer-to-peer model a responder should not send first (RFC 5044 7.1.2), but programs
 * do, and Linux's siw lets them. siw fails on data that comes with the MPA reply, so we pause.
 */
#define RESPONDER_PAUSE_NS (200 * NS_PER_MS)

/*
 * siw overlooks what comes while it is still accepting, until more comes. So an initiator that has
 * heard nothing for this long sends an empty write, which changes nothing.
 */
#define NUDGE_NS (200 * NS_PER_MS)

static void add(struct iwarp *iwarp, struct framer *framer, struct segment *segment,
		const struct scatter_list *payload)
{
	struct traffic *traffic = &iwarp->qp->record->traffic;
	enum ddp_queue queue = rdmap_queue(segment->opcode);

	if (queue != DDP_TAGGED) {
		segment->msn = iwarp->sent_msn[queue] + 1;
		iwarp->sent_msn[queue] += segment->is_last;
	}
	counter_add(&traffic->out_bytes, segment->length);
	counter_add(&traffic->out_packets, 1);
	if (capture_is_on(iwarp->qp->session->fabric))
		iwarp->qp->object.hca->debug->show_segment(iwarp->qp, segment, payload, false);
	framer_add(framer, segment, payload);
}

static void open_framer(struct iwarp *iwarp, struct framer *framer)
{
	framer_init(framer, iwarp->sink, &iwarp->backlog, iwarp->terms.has_crc);
}

static void send_alone(struct iwarp *iwarp, struct segment segment)
{
	struct scatter_list payload = { 1, { { (uintptr_t)segment.payload, segment.length } } };
	struct framer framer;

	open_framer(iwarp, &framer);
	add(iwarp, &framer, &segment, segment.length ? &payload : NULL);
	framer_flush(&framer);
}

void iwarp_init(struct iwarp *iwarp, struct qp *qp, struct stream_sink *sink,
		const struct stream_terms *terms, uint64_t now_ns)
{
	*iwarp = (struct iwarp){ .qp = qp,
				 .sink = sink,
				 .terms = *terms,
				 .nudge_ns = terms->is_initiator && terms->path == QP_PATH_REMOTE
						     ? now_ns + NUDGE_NS
						     : NEVER,
				 .next = qp->sq.executed,
				 .written = qp->sq.executed };
	if (!terms->is_initiator) {
		iwarp->quiet_until_ns = terms->ready ? NEVER : now_ns + RESPONDER_PAUSE_NS;
	} else if (terms->ready) {
		iwarp->replies_due = iwarp->awaits_ready_reply = terms->ready == MPA_READY_READ;
		send_alone(iwarp, (struct segment){ .opcode = iwarp->awaits_ready_reply
								      ? RDMAP_READ_REQUEST
								      : RDMAP_WRITE,
						    .is_last = true,
						    .sink.stag = EMPTY_STAG,
						    .source.stag = EMPTY_STAG });
	}
}

void iwarp_fini(struct iwarp *iwarp)
{
	free(iwarp->backlog.bytes);
	free(iwarp->partial);
	free(iwarp->owed);
}

COLD void iwarp_terminate(struct iwarp *iwarp, enum terminate_cause cause, const uint8_t *culprit,
			  size_t length)
{
	uint8_t payload[RDMAP_MAX_TERMINATE_BYTES];

	send_alone(iwarp, rdmap_terminate(cause, culprit, length, payload));
}

void iwarp_complete(struct iwarp *iwarp, uint32_t end)
{
	struct sq *sq = &iwarp->qp->sq;

	while ((int32_t)(end - sq->executed) > 0 &&
	       !request_awaits_reply(sq_request(sq, sq->executed)))
		sq_end_oldest(iwarp->qp, IBV_WC_SUCCESS);
}

/* Frames `length` bytes from `offset` in `list`. They end the message if `ends` is set. */
static void add_data(struct iwarp *iwarp, struct framer *framer, struct segment segment,
		     const struct scatter_list *list, uint32_t offset, uint32_t length, bool ends)
{
	uint32_t most = iwarp->terms.max_ulpdu - DDP_UNTAGGED_BYTES;
	struct scatter_list part;

	do {
		segment.length = (uint32_t)min_u64(length, most);
		segment.is_last = ends && segment.length == length;
		segment.message_offset = offset;
		match_slice(list, offset, segment.length, &part);
		add(iwarp, framer, &segment, &part);
		segment.sink.offset += segment.length;
		offset += segment.length;
	} while (length -= segment.length);
}

/* Returns whether that was the last of it. */
static bool add_message(struct iwarp *iwarp, struct framer *framer, struct request *request,
			const struct scatter_list *list)
{
	uint32_t length = (uint32_t)min_u64(request->length - iwarp->offset, BURST_BYTES);
	bool ends = iwarp->offset + length == request->length;
	struct segment segment = segments_begin(request, iwarp->next);

	segment.sink.offset += iwarp->offset;
	add_data(iwarp, framer, segment, list, iwarp->offset, length, ends);
	iwarp->offset = ends ? 0 : iwarp->offset + length;
	if (ends && request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
		segment = segments_immediate(request);
		add(iwarp, framer, &segment, NULL);
	}
	return ends;
}

static void add_read_or_atomic(struct iwarp *iwarp, struct framer *framer, struct request *request)
{
	struct segment segment = segments_begin(request, iwarp->next);

	add(iwarp, framer, &segment, NULL);
	iwarp->replies_due++;
}

static int add_request(struct iwarp *iwarp, struct framer *framer, struct request *request)
{
	bool awaits_reply = request_awaits_reply(request), ends = true;
	struct scatter_list list;
	struct visit *visit;
	enum ibv_wc_status status = request_open_to_send(iwarp->qp->session, request,
							 iwarp->qp->record->pd, &list, &visit);

	if (status)
		return (int)status;
	if (awaits_reply)
		add_read_or_atomic(iwarp, framer, request);
	else
		ends = add_message(iwarp, framer, request, &list);
	framer_release(framer);
	visit_end(visit);
	iwarp->next += ends;
	return 0;
}

static void flush(struct iwarp *iwarp, struct framer *framer)
{
	framer_flush(framer);
	if (!framer_is_blocked(framer))
		iwarp->written = iwarp->next;
	iwarp_complete(iwarp, iwarp->written);
}

/* Returns false if it can do nothing. A local request, or an error, waits for all before it. */
static bool serve_send_queue(struct iwarp *iwarp, struct framer *framer)
{
	struct qp *qp = iwarp->qp;

	if (iwarp->next == qp->sq.posted)
		return false;

	struct request *request = sq_request(&qp->sq, iwarp->next);
	int result =
		requester_admit(qp, iwarp->next,
				(struct send_progress){ !iwarp->offset, !iwarp->offset,
							iwarp->replies_due, iwarp->terms.ord });

	if (!result && !(result = add_request(iwarp, framer, request)))
		return true;
	flush(iwarp, framer);
	if (result < 0 || qp->sq.executed != iwarp->next)
		return false;
	result = (int)requester_settle(qp, request, result);
	if (result)
		iwarp_terminate(iwarp, TERMINATE_LOCAL, NULL, 0);
	iwarp->written = ++iwarp->next;
	sq_end_oldest(qp, (enum ibv_wc_status)result);
	return true;
}

static void serve_owed(struct iwarp *iwarp, struct framer *framer)
{
	struct owed *owed = &iwarp->owed[iwarp->owed_head % MAX_OWED];
	struct segment segment = { .opcode = RDMAP_READ_RESPONSE, .sink = owed->sink };
	struct ibv_sge range = owed->rest;
	struct inbound_read read;

	if (owed->is_atomic) {
		segment = (struct segment){ RDMAP_ATOMIC_RESPONSE, true,
					    .request_id = owed->request_id,
					    .original = owed->original };
		add(iwarp, framer, &segment, NULL);
		iwarp->owed_head++;
		return;
	}
	range.length = (uint32_t)min_u64(range.length, BURST_BYTES);

	enum qp_error error = inbound_open_read(iwarp->qp, range, &read);

	if (error) {
		explain_leave(iwarp->qp->session, iwarp->qp->qpn);
		framer_flush(framer);
		iwarp_terminate(iwarp, TERMINATE_INVALID_STAG, NULL, 0);
		qp_fail(iwarp->qp, error);
		return;
	}
	owed->rest.addr += range.length;
	owed->rest.length -= range.length;
	owed->sink.offset += range.length;
	iwarp->in_reply = owed->rest.length;
	add_data(iwarp, framer, segment, &(struct scatter_list){ 1, { read.span } }, 0,
		 range.length, !iwarp->in_reply);
	framer_release(framer);
	inbound_close_read(&read);
	iwarp->owed_head += !iwarp->in_reply;
}

uint64_t iwarp_transmit(struct iwarp *iwarp, uint64_t now_ns)
{
	struct qp *qp = iwarp->qp;
	struct framer framer;
	bool has_more = true;

	if (qp->state != IBV_QPS_RTS)
		return NEVER;
	if (!iwarp->has_heard && now_ns < iwarp->quiet_until_ns)
		return iwarp->quiet_until_ns;
	if (!iwarp->has_heard && now_ns >= iwarp->nudge_ns && !iwarp->offset)
		send_alone(iwarp, (struct segment){ RDMAP_WRITE, true, .sink.stag = EMPTY_STAG });
	if (iwarp->has_heard || now_ns >= iwarp->nudge_ns)
		iwarp->nudge_ns = NEVER;
	open_framer(iwarp, &framer);
	flush(iwarp, &framer);

	/* Whole messages take turns, since a receiver cannot tell two tagged ones apart. */
	for (unsigned bursts = 0; has_more && bursts < BURSTS_IN_A_TURN; bursts++) {
		has_more = !framer_is_blocked(&framer) && !iwarp->offset &&
			   iwarp->owed_head != iwarp->owed_tail;
		if (has_more)
			serve_owed(iwarp, &framer);
		if (qp->state == IBV_QPS_RTS && !framer_is_blocked(&framer) && !iwarp->in_reply)
			has_more |= serve_send_queue(iwarp, &framer);
		if (qp->state != IBV_QPS_RTS)
			return NEVER;
	}
	has_more |= framer_is_blocked(&framer); /* should this flush clear it */
	flush(iwarp, &framer);
	return has_more && !framer_is_blocked(&framer) ? now_ns : iwarp->nudge_ns;
}
