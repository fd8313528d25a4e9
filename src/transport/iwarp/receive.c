/* What an RDMAP stream takes in. Anything that is wrong with it ends the connection. */
#include "transport/iwarp/iwarp.h"

#include "hca/qp_state.h"
#include "hca/responder.h"
#include "hca/sq_run.h"
#include "ipc/capture_feed.h"
#include "proto/mpa.h"
#include "transport/iwarp/segments.h"

/* What the peer is told, and what this side's program sees. */
struct verdict {
	enum terminate_cause cause;
	enum qp_error error;
};

#define ACCEPTED ((struct verdict){ TERMINATE_NONE, QP_ERROR_NONE })

static struct verdict malformed(const struct iwarp *iwarp, enum terminate_cause cause,
				const char *what)
{
	return (struct verdict){ cause, refuse(QP_ERROR_INVALID_REQUEST,
					       "QP %#x got %s, and sent terminate code %#06x",
					       iwarp->qp->qpn, what, cause) };
}

/* DDP reports on a write's STag, and RDMAP on those of other requests (RFC 5040 4.8). */
static struct verdict refusal(const struct qp *qp, enum qp_error error, uint32_t access,
			      struct ibv_sge range)
{
	bool is_write = access == IBV_ACCESS_REMOTE_WRITE;
	struct verdict verdict = { TERMINATE_STREAM, error };
	struct span span;

	if (error != QP_ERROR_ACCESS)
		return error ? verdict : ACCEPTED;
	switch (key_resolve(&qp->session->arena, responder_key_use(qp->record, access), range,
			    &span)) {
	case KEY_NO_ACCESS:
		verdict.cause = TERMINATE_ACCESS_RIGHTS;
		break;
	case KEY_OUT_OF_RANGE:
		verdict.cause = is_write ? TERMINATE_TAGGED_BOUNDS : TERMINATE_BOUNDS;
		break;
	case KEY_WRONG_PD:
	case KEY_WRONG_QP:
		verdict.cause = is_write ? TERMINATE_TAGGED_FOREIGN : TERMINATE_FOREIGN_STAG;
		break;
	default:
		verdict.cause = is_write ? TERMINATE_TAGGED_STAG : TERMINATE_INVALID_STAG;
	}
	return verdict;
}

static struct verdict take_write(struct iwarp *iwarp, const struct segment *segment)
{
	struct ibv_sge range = { segment->sink.offset, segment->length, segment->sink.stag };

	iwarp->write_length = (iwarp->in_write ? iwarp->write_length : 0) + segment->length;
	iwarp->in_write = !segment->is_last;
	iwarp->one_sided++;

	/* The length is unknown, so guess that as much again follows. */
	enum qp_error error = inbound_write(
		iwarp->qp, range, iwarp->in_write ? iwarp->write_length : 0, segment->payload);

	return refusal(iwarp->qp, error, IBV_ACCESS_REMOTE_WRITE, range);
}

static uint32_t cell_flags_of(enum rdmap_opcode opcode)
{
	static const uint8_t flags[RDMAP_OPCODES] = {
		[RDMAP_SEND_INVALIDATE] = CELL_INVALIDATE,
		[RDMAP_SEND_SOLICITED] = CELL_SOLICITED,
		[RDMAP_SEND_SOLICITED_INVALIDATE] = CELL_SOLICITED | CELL_INVALIDATE,
		[RDMAP_IMMEDIATE] = CELL_WRITE | CELL_IMMEDIATE,
		[RDMAP_IMMEDIATE_SOLICITED] = CELL_WRITE | CELL_IMMEDIATE | CELL_SOLICITED,
	};

	return flags[opcode];
}

static struct verdict take_send(struct iwarp *iwarp, const struct segment *segment)
{
	struct inbound *inbound = &iwarp->inbound;
	uint32_t flags = cell_flags_of(segment->opcode);
	struct qp *qp = iwarp->qp;

	if (!iwarp->has_heard && !iwarp->terms.is_initiator &&
	    iwarp->terms.ready == MPA_READY_SEND && segment->is_last && !segment->length)
		return ACCEPTED;
	if (segment->message_offset != (inbound->has_receive ? inbound->length : 0) ||
	    (flags & CELL_WRITE && inbound->has_receive))
		return malformed(iwarp, TERMINATE_OFFSET, "a segment that is out of its order");
	if (!inbound->has_receive && !inbound_take_receive(qp, inbound))
		return (struct verdict){ TERMINATE_NO_BUFFER,
					 (enum qp_error)responder_lacks_receive(qp->session,
										qp->record) };

	enum qp_error error = inbound_place(qp, inbound, segment->payload, segment->length);

	if (error)
		return (struct verdict){ error == QP_ERROR_RECEIVE_LENGTH ? TERMINATE_TOO_LONG
									  : TERMINATE_DDP_LOCAL,
					 error };
	if (!segment->is_last)
		return ACCEPTED;
	if (flags & CELL_WRITE)
		inbound->length = iwarp->write_length;
	iwarp->write_length = 0;
	error = inbound_complete(qp, inbound, flags, segment->immediate);
	return error ? (struct verdict){ TERMINATE_CANNOT_INVALIDATE, error } : ACCEPTED;
}

static struct verdict take_atomic(struct iwarp *iwarp, const struct segment *segment,
				  struct reply_queue replies, struct owed *owed)
{
	struct inbound_atomic atomic = { segment->atomic == RDMAP_FETCH_ADD ? INBOUND_ADD
									    : INBOUND_SWAP,
					 segment->source.stag,
					 segment->source.offset,
					 segment->swap_add,
					 segment->swap_add_mask,
					 segment->compare,
					 segment->compare_mask };

	if (segment->atomic != RDMAP_FETCH_ADD && segment->atomic != RDMAP_COMPARE_SWAP)
		return malformed(iwarp, TERMINATE_OPCODE, "an unknown atomic");
	*owed = (struct owed){ true, segment->request_id };
	return refusal(iwarp->qp, inbound_atomic(iwarp->qp, &atomic, replies, &owed->original),
		       IBV_ACCESS_REMOTE_ATOMIC,
		       (struct ibv_sge){ atomic.address, ATOMIC_BYTES, atomic.rkey });
}

static struct verdict take_read_or_atomic(struct iwarp *iwarp, const struct segment *segment)
{
	struct reply_queue replies = { iwarp->owed_tail - iwarp->owed_head,
				       (uint32_t)min_u64(max_u64(iwarp->terms.ird, 1), MAX_OWED) };
	/* Asked first here, since the Terminate has a code of its own for it. */
	enum qp_error error =
		responder_check_depth(iwarp->qp->record, replies.length, replies.limit);

	if (error)
		return (struct verdict){ TERMINATE_NO_BUFFER, error };
	if (!iwarp->owed && !(iwarp->owed = calloc(MAX_OWED, sizeof(*iwarp->owed))))
		return (struct verdict){ TERMINATE_LOCAL,
					 refuse(QP_ERROR_FATAL, "no memory for a read") };

	struct owed *owed = &iwarp->owed[iwarp->owed_tail++ % MAX_OWED];

	iwarp->one_sided++;
	if (segment->opcode == RDMAP_ATOMIC_REQUEST)
		return take_atomic(iwarp, segment, replies, owed);
	*owed = (struct owed){ .rest = { segment->source.offset, segment->read_length,
					 segment->source.stag },
			       .sink = segment->sink };
	return refusal(iwarp->qp, inbound_admit_read(iwarp->qp, owed->rest, replies),
		       IBV_ACCESS_REMOTE_READ, owed->rest);
}

static struct verdict take_response(struct iwarp *iwarp, const struct segment *segment)
{
	struct qp *qp = iwarp->qp;
	bool is_read = segment->opcode == RDMAP_READ_RESPONSE;
	uint32_t offset = iwarp->reply_offset, length = is_read ? segment->length : ATOMIC_BYTES;

	if (!iwarp->replies_due)
		return malformed(iwarp, TERMINATE_OPCODE, "a response to no request");
	if (iwarp->awaits_ready_reply) {
		iwarp->awaits_ready_reply = false;
		iwarp->replies_due--;
		return length ? malformed(iwarp, TERMINATE_TAGGED_BOUNDS, "data for an empty read")
			      : ACCEPTED;
	}
	/* A response shows that all before its request has left. */
	iwarp_complete(iwarp, iwarp->next);

	struct request *request = sq_request(&qp->sq, qp->sq.executed);
	struct tagged sink = segments_sink(request);

	if (is_read != (request->opcode == IBV_WR_RDMA_READ) ||
	    (!is_read && segment->request_id != qp->sq.executed))
		return malformed(iwarp, TERMINATE_OPCODE, "a response to another request");
	if (is_read && length && segment->sink.stag != sink.stag)
		return malformed(iwarp, TERMINATE_TAGGED_STAG, "a read response for another STag");
	if ((is_read && length && segment->sink.offset != sink.offset + offset) ||
	    length > request->length - offset ||
	    (segment->is_last && offset + length != request->length))
		return malformed(iwarp, TERMINATE_TAGGED_BOUNDS, "a read response out of place");

	enum ibv_wc_status status =
		request_fill(iwarp->qp->session, request, qp->record->pd, offset,
			     is_read ? segment->payload : (const void *)&segment->original, length);

	iwarp->reply_offset = segment->is_last ? 0 : offset + length;
	iwarp->replies_due -= segment->is_last;
	if (status)
		iwarp_terminate(iwarp, TERMINATE_LOCAL, NULL, 0);
	if (status || segment->is_last)
		sq_end_oldest(qp, status);
	return ACCEPTED;
}

/* The oldest request gets the status. A send or a write has usually completed by now. */
static void fail_requests(struct iwarp *iwarp, enum ibv_wc_status status)
{
	struct qp *qp = iwarp->qp;

	if (qp->sq.executed != qp->sq.posted)
		sq_end_oldest(qp, status);
	else
		qp_fail(qp, QP_ERROR_FATAL);
}

static struct verdict take_terminate(struct iwarp *iwarp, const struct segment *segment)
{
	enum terminate_cause cause = rdmap_terminate_cause(segment);
	unsigned type = (unsigned)cause & 0xff00;

	if (iwarp->terms.path == QP_PATH_REMOTE || cause == TERMINATE_LOCAL ||
	    !explain_recall(iwarp->qp->session, iwarp->terms.peer_qpn))
		explain("the peer ended the connection with terminate code %#06x", cause);
	if (type == TERMINATE_INVALID_STAG || type == TERMINATE_TAGGED_STAG)
		fail_requests(iwarp, IBV_WC_REM_ACCESS_ERR);
	else if (type == (TERMINATE_OPCODE & 0xff00) || cause == TERMINATE_TOO_LONG)
		fail_requests(iwarp, IBV_WC_REM_INV_REQ_ERR);
	else
		fail_requests(iwarp, IBV_WC_REM_OP_ERR);
	return ACCEPTED;
}

static struct verdict take_segment(struct iwarp *iwarp, const struct segment *segment)
{
	enum ddp_queue queue = rdmap_queue(segment->opcode);
	struct traffic *traffic = &iwarp->qp->record->traffic;

	counter_add(&traffic->in_bytes, segment->length);
	counter_add(&traffic->in_packets, 1);
	if (capture_is_on(iwarp->qp->session->fabric) && iwarp->terms.path == QP_PATH_REMOTE)
		iwarp->qp->object.hca->debug->show_segment(
			iwarp->qp, segment,
			&(struct scatter_list){
				1, { { (uintptr_t)segment->payload, segment->length } } },
			true);
	if (queue == DDP_QUEUE_TERMINATE)
		return take_terminate(iwarp, segment);
	if (queue != DDP_TAGGED) {
		if (segment->msn != iwarp->taken_msn[queue] + 1)
			return malformed(iwarp, TERMINATE_MSN,
					 "a message that is out of its order");
		iwarp->taken_msn[queue] += segment->is_last;
	}
	if (queue == DDP_QUEUE_SEND)
		return take_send(iwarp, segment);
	if (queue == DDP_QUEUE_READ)
		return take_read_or_atomic(iwarp, segment);
	return segment->opcode == RDMAP_WRITE ? take_write(iwarp, segment)
					      : take_response(iwarp, segment);
}

static void take_fpdu(struct iwarp *iwarp, const uint8_t *fpdu)
{
	const uint8_t *ulpdu = fpdu + MPA_LENGTH_BYTES;
	size_t length = mpa_ulpdu_bytes(fpdu);
	enum counter counter = COUNT_REFUSED;
	enum terminate_cause cause;
	struct segment segment;
	struct verdict verdict;

	if (iwarp->terms.has_crc && !mpa_check_crc(fpdu)) {
		verdict = malformed(iwarp, TERMINATE_CRC, "an FPDU with a wrong CRC");
		counter = COUNT_BAD_CRC;
		length = 0;
	} else if ((cause = rdmap_decode(ulpdu, length, &segment)) != TERMINATE_NONE) {
		verdict = malformed(iwarp, cause, "a malformed segment");
		counter = COUNT_MALFORMED;
	} else {
		verdict = take_segment(iwarp, &segment);
	}
	if (unlikely(verdict.error)) {
		qp_count(iwarp->qp, counter);
		explain_leave(iwarp->qp->session, iwarp->qp->qpn);
		iwarp_terminate(iwarp, verdict.cause, ulpdu, length);
		qp_fail(iwarp->qp, verdict.error);
	}
	iwarp->has_heard = true;
}

/* Adds to the FPDU that is coming in parts, and takes it once it is whole. Returns what it used. */
static size_t collect(struct iwarp *iwarp, const uint8_t *bytes, size_t length)
{
	if (!iwarp->partial && !(iwarp->partial = malloc(MPA_MAX_FPDU_BYTES))) {
		iwarp_end(iwarp, ENOMEM);
		return length;
	}

	bool knows_length = iwarp->partial_bytes >= MPA_LENGTH_BYTES;
	size_t wanted = knows_length ? mpa_fpdu_bytes(iwarp->partial) : MPA_LENGTH_BYTES;
	size_t used = min_u64(length, wanted - iwarp->partial_bytes);

	memcpy(iwarp->partial + iwarp->partial_bytes, bytes, used);
	iwarp->partial_bytes += used;
	if (knows_length && iwarp->partial_bytes == wanted) {
		iwarp->partial_bytes = 0;
		take_fpdu(iwarp, iwarp->partial);
	}
	return used;
}

void iwarp_receive(struct iwarp *iwarp, const uint8_t *bytes, size_t length)
{
	while (length && iwarp->qp->state == IBV_QPS_RTS) {
		size_t used;

		if (!iwarp->partial_bytes && length >= MPA_LENGTH_BYTES &&
		    (used = mpa_fpdu_bytes(bytes)) <= length)
			take_fpdu(iwarp, bytes);
		else
			used = collect(iwarp, bytes, length);
		bytes += used;
		length -= used;
	}
}

COLD void iwarp_end(struct iwarp *iwarp, int error)
{
	struct qp *qp = iwarp->qp;

	if (qp->state != IBV_QPS_RTS)
		return;
	/* A peer that exits with data unread resets the connection, which is no error of ours. */
	if (!error || error == ECONNRESET || error == EPIPE) {
		qp_enter_error(qp);
		return;
	}
	explain("the TCP connection of QP %#x has failed: %s", qp->qpn, strerror(error));
	fail_requests(iwarp, IBV_WC_RETRY_EXC_ERR);
}
