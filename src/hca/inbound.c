#include "hca/inbound.h"

#include "hca/arrival.h"
#include "hca/cqe.h"
#include "hca/indirect.h"
#include "hca/wqe_ring.h"
#include "mem/own.h"
#include "mem/reach.h"

/* As from a ring, a short send goes straight into the buffer that the program posted for it. */
#define TRUSTED_BYTES MAX_DATAGRAM_BYTES

static enum qp_error no_visit(void)
{
	return refuse(QP_ERROR_FATAL, "the fabric has too many threads");
}

static enum qp_error unreachable(enum qp_error error)
{
	return refuse(error,
		      "a peer's request met memory that was unmapped after its registration");
}

bool inbound_take_receive(struct qp *qp, struct inbound *inbound)
{
	struct rq *rq = qp->rq;

	inbound->length = 0;
	inbound->note.outcome = TAG_UNDECIDED;
	if (inbound->has_receive)
		return true;
	rq_refresh(rq);
	if (rq->shared) {
		scoped_lock(&rq->lock, LOCK_RQ);
		inbound->has_receive = arrival_claim_shared(qp, load_acquire(&rq->record->posted),
							    &inbound->number);
	} else {
		inbound->has_receive = load_acquire(&rq->record->posted) != rq_taken(rq);
		inbound->number = (uint32_t)rq_taken(rq);
	}
	return inbound->has_receive;
}

bool inbound_begin_send(struct qp *qp, struct inbound *inbound, const void *data, uint32_t length)
{
	if (likely(!qp->record->has_tags))
		return inbound_take_receive(qp, inbound);

	struct tag_list *list = arena_at(&qp->session->arena, qp->rq->record->tags);
	struct guard guard = match_owner_guard();
	struct tag_note *note = &inbound->note;

	*note = (struct tag_note){ TAG_UNDECIDED };
	inbound->length = 0;
	memcpy(note->header, data, min_u64(length, sizeof(note->header)));
	tag_match(&guard, list, qp->record, length, inbound->has_receive, note);
	if (!note->outcome && inbound_take_receive(qp, inbound))
		tag_match(&guard, list, qp->record, length, true, note);
	return note->outcome;
}

static bool write_span(const struct visit *visit, struct span span, uint32_t ahead,
		       const void *data)
{
	return span_is_indirect(span)
		       ? !indirect_pass_own(visit->session, span, (void *)data, true, NULL)
		       : own_write(visit, span, ahead, data);
}

static enum qp_error place(const struct rq *rq, const struct inbound *inbound,
			   const struct visit *visit, const uint8_t *data, uint32_t length)
{
	uint32_t start = inbound->length, end = start + length;
	struct key_use use = { rq->pd, .knows_pages = end > TRUSTED_BYTES };
	struct scatter_list list, part;
	enum qp_error error;

	if (unlikely(tag_has_matched(&inbound->note))) {
		uint32_t skipped = sizeof(struct ibv_tmh);

		if (inbound->note.outcome == TAG_RENDEZVOUS)
			return QP_ERROR_NONE;
		data += start ? 0 : skipped;
		start -= start ? skipped : 0;
		length = end - skipped - start;
		error = tag_scatter(&rq->session->arena, rq->record, &inbound->note, end - skipped,
				    &list);
	} else {
		error = match_scatter(&rq->session->arena, use,
				      rq_wqe(&rq->layout, inbound->number), rq->max_sge, end,
				      &list);
	}
	if (error)
		return error;
	match_slice(&list, start, length, &part);
	if (end <= TRUSTED_BYTES)
		return indirect_copy_in(rq->session, &part, data)
			       ? QP_ERROR_NONE
			       : unreachable(QP_ERROR_RECEIVE_PROTECTION);
	/* The length is unknown, so guess that as much again follows. */
	for (uint32_t i = 0; i < part.count; data += part.spans[i++].length)
		if (!write_span(visit, part.spans[i], end, data))
			return unreachable(QP_ERROR_RECEIVE_PROTECTION);
	return QP_ERROR_NONE;
}

enum qp_error inbound_place(struct qp *qp, struct inbound *inbound, const void *data,
			    uint32_t length)
{
	struct rq *rq = qp->rq;

	if (length > MAX_MESSAGE_BYTES - inbound->length)
		return refuse(QP_ERROR_RECEIVE_LENGTH, "a peer's message is longer than 2 GiB");
	if (rq->shared)
		lock_acquire(&rq->lock, LOCK_RQ); /* a resize moves the WQEs */

	struct visit *visit = visit_begin_at_home(qp->session);
	enum qp_error error = visit ? place(rq, inbound, visit, data, length) : no_visit();

	if (visit)
		visit_end(visit);
	if (rq->shared)
		lock_release(&rq->lock, LOCK_RQ);
	inbound->length += length;
	return error;
}

static void deliver(struct qp *qp, struct cell *cell, uint32_t flags, uint32_t source_qpn)
{
	cell->qp_index = qp->index;
	cell->source = flags << CELL_FLAGS_SHIFT | source_qpn;
	if (qp->rq->ring) {
		cqe_deliver_own(qp, cell);
		return;
	}
	scoped_lock(&qp->recv_cq->lock, LOCK_CQ);
	arrival_queue(qp->recv_cq, cell);
}

enum qp_error inbound_complete(struct qp *qp, struct inbound *inbound, uint32_t flags,
			       uint32_t immediate)
{
	union {
		struct cell cell;
		uint8_t bytes[sizeof(struct cell) + sizeof(inbound->note)];
	} whole;

	whole.cell = (struct cell){ .length = inbound->length,
				    .immediate = immediate,
				    .receive = inbound->number };
	if (flags & CELL_INVALIDATE) {
		struct key_record *record =
			mw_find_to_invalidate(&qp->session->arena, qp->record, immediate);
		struct guard guard = match_owner_guard();

		if (!record)
			return refuse_as(QP_ERROR_ACCESS);
		key_revoke(&guard, record, immediate);
	}
	if (unlikely(inbound->note.outcome)) {
		memcpy(cell_payload(&whole.cell), &inbound->note, sizeof(inbound->note));
		flags |= CELL_TAGGED;
	}
	inbound->has_receive &= tag_has_matched(&inbound->note);
	deliver(qp, &whole.cell, flags, qp->attr.dest_qp_num);
	return QP_ERROR_NONE;
}

void inbound_datagram(struct qp *qp, const struct datagram *datagram)
{
	struct port *port = qp_port(qp);
	union {
		struct cell cell;
		uint8_t bytes[sizeof(struct cell) + MAX_DATAGRAM_BYTES];
	} whole;
	struct cell *cell = &whole.cell;

	if (!responder_admits_qkey(qp->record, datagram->qkey)) {
		port->qkey_violations++;
		qp_tell_drop(qp, "a datagram");
		return;
	}
	if (datagram->length > MAX_DATAGRAM_BYTES - GRH_BYTES) {
		port->counters[COUNT_MALFORMED]++;
		explain("it has %u bytes, above the largest MTU", datagram->length);
		qp_tell_drop(qp, "a datagram");
		return;
	}
	address_write_grh(qp->session, datagram->address, datagram->length,
			  datagram->flags & CELL_IMMEDIATE, cell_payload(cell));
	memcpy(cell_payload(cell) + GRH_BYTES, datagram->payload, datagram->length);
	cell->length = GRH_BYTES + datagram->length;
	cell->immediate = datagram->immediate;
	cell->receive = (uint32_t)load_acquire(&qp->rq->record->posted);
	deliver(qp, cell, datagram->flags | CELL_DATAGRAM, datagram->source_qpn);
}

static struct admission admission_for(const struct qp *qp, uint32_t access, struct ibv_sge range)
{
	return (struct admission){ &qp->session->arena, qp->record, access, range };
}

static enum qp_error admit(struct admission admission, struct span *span)
{
	enum qp_error error = (enum qp_error)responder_admit(&admission);

	*span = admission.span;
	return error;
}

struct taker {
	struct qp *qp;
	struct inbound *inbound;
};

static int take_receive(void *owner)
{
	const struct taker *taker = owner;

	return inbound_take_receive(taker->qp, taker->inbound)
		       ? 0
		       : responder_lacks_receive(taker->qp->session, taker->qp->record);
}

int inbound_admit_write(struct qp *qp, struct ibv_sge range, struct inbound *inbound)
{
	struct admission admission = admission_for(qp, IBV_ACCESS_REMOTE_WRITE, range);
	struct taker taker = { qp, inbound };

	admission.take_receive = inbound ? take_receive : NULL;
	admission.owner = &taker;
	return responder_admit(&admission);
}

enum qp_error inbound_admit_read(const struct qp *qp, struct ibv_sge range,
				 struct reply_queue replies)
{
	struct admission admission = admission_for(qp, IBV_ACCESS_REMOTE_READ, range);

	admission.replies_due = replies.length;
	admission.max_replies = replies.limit;
	return (enum qp_error)responder_admit(&admission);
}

enum qp_error inbound_write(const struct qp *qp, struct ibv_sge range, uint32_t ahead,
			    const void *data)
{
	struct visit *visit = visit_begin_at_home(qp->session);
	struct span span;

	if (!visit)
		return no_visit();

	enum qp_error error = admit(admission_for(qp, IBV_ACCESS_REMOTE_WRITE, range), &span);

	if (!error && span.length && !write_span(visit, span, ahead, data))
		error = unreachable(QP_ERROR_ACCESS);
	visit_end(visit);
	return error;
}

static bool locate_read(struct session *session, struct inbound_read *read)
{
	struct span span = read->span;

	if (span_is_indirect(span) && (read->copy = malloc(span.length)) &&
	    !indirect_pass_own(session, span, read->copy, false, NULL))
		read->span = (struct span){ (uintptr_t)read->copy, span.length };
	else
		read->span.address = span_is_indirect(span)
					     ? 0
					     : (uintptr_t)own_locate(read->visit, span, 0, false);
	return read->span.address;
}

enum qp_error inbound_open_read(const struct qp *qp, struct ibv_sge range,
				struct inbound_read *read)
{
	*read = (struct inbound_read){ .visit = visit_begin_at_home(qp->session) };
	if (!read->visit)
		return no_visit();
	if (!range.length)
		return QP_ERROR_NONE;

	enum qp_error error = admit(admission_for(qp, IBV_ACCESS_REMOTE_READ, range), &read->span);

	if (!error && !locate_read(qp->session, read))
		error = unreachable(QP_ERROR_ACCESS);
	if (error)
		inbound_close_read(read);
	return error;
}

void inbound_close_read(struct inbound_read *read)
{
	if (read->visit)
		visit_end(read->visit);
	free(read->copy);
}

static struct atomic_request request_for(const struct inbound_atomic *atomic)
{
	return atomic->kind == INBOUND_ADD
		       ? (struct atomic_request){ true, atomic->value, 0, atomic->value_mask }
		       : (struct atomic_request){ false, atomic->compare, atomic->value,
						  ~atomic->compare_mask, ~atomic->value_mask };
}

/* This is a visit like a peer's, since peers on this host may wait for its lock. */
enum qp_error inbound_atomic(const struct qp *qp, const struct inbound_atomic *atomic,
			     struct reply_queue replies, uint64_t *original)
{
	uint32_t access =
		atomic->kind == INBOUND_STORE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;
	const struct admission admission = { &qp->session->arena,
					     qp->record,
					     access,
					     { atomic->address,
					       atomic->is_half ? ATOMIC_BYTES / 2 : ATOMIC_BYTES,
					       atomic->rkey },
					     true,
					     replies.length,
					     replies.limit };
	const struct atomic_request request = request_for(atomic);

	for (;;) {
		struct visit *visit = visit_begin(qp->session, qp->session->id);
		struct span span;

		if (!visit)
			return no_visit();

		enum qp_error error = admit(admission, &span);

		if (!error && span_is_indirect(span)) {
			visit_end(visit);
			return indirect_pass_own(qp->session, span, original, true, &request)
				       ? unreachable(QP_ERROR_ACCESS)
				       : QP_ERROR_NONE;
		}

		char *word = error ? NULL : own_locate(visit, span, 0, true);
		bool done = !word || (visit_lock_word(visit, span.address) &&
				      !reach_atomic_mapped(visit, word, span, &request, original));

		visit_end(visit);
		if (done)
			return error || word ? error : unreachable(QP_ERROR_ACCESS);
	}
}
