#include "core/inbound.h"

#include "core/arrival.h"
#include "memory/own.h"

/* As from a lane, a short send goes straight into the buffer that the program posted for it. */
#define TRUSTED_BYTES MAX_CELL_PAYLOAD

static enum qp_fault no_visit(void)
{
	return refuse(FAULT_FATAL, "the fabric has too many threads");
}

static enum qp_fault unreachable(enum qp_fault fault)
{
	return refuse(fault,
		      "a peer's request met memory that was unmapped after its registration");
}

bool inbound_receive_is_posted(const struct qp *qp)
{
	const struct rq *rq = qp->rq;

	return load_acquire(&rq->record->posted) !=
	       load_relaxed(rq->shared ? &rq->record->taken : &rq->completed);
}

bool inbound_take_receive(struct qp *qp, struct inbound *inbound)
{
	struct rq *rq = qp->rq;

	inbound->length = 0;
	if (inbound->has_receive)
		return true;
	if (rq->shared) {
		lock_acquire(&rq->lock, LOCK_RQ);
		inbound->has_receive = arrival_claim_shared(qp, rq->posted, &inbound->number);
		lock_release(&rq->lock, LOCK_RQ);
	} else {
		inbound->has_receive = inbound_receive_is_posted(qp);
		inbound->number = (uint32_t)load_relaxed(&rq->completed);
	}
	return inbound->has_receive;
}

static enum qp_fault place(const struct rq *rq, const struct inbound *inbound,
			   const struct visit *visit, const uint8_t *data, uint32_t length)
{
	uint32_t end = inbound->length + length;
	struct scatter_list list, part;
	enum qp_fault fault =
		match_scatter(&session.arena, (struct key_use){ rq->pd },
			      rq_wqe(&rq->layout, inbound->number), rq->max_sge, end, &list);

	if (fault)
		return fault;
	match_slice(&list, inbound->length, length, &part);
	if (end <= TRUSTED_BYTES) {
		match_copy_in(&part, data);
		return FAULT_NONE;
	}
	/* The length is unknown, so guess that as much again follows. */
	for (uint32_t i = 0; i < part.count; data += part.spans[i++].length)
		if (!own_write(visit, part.spans[i], end, data))
			return unreachable(FAULT_RECEIVE_PROTECTION);
	return FAULT_NONE;
}

enum qp_fault inbound_place(struct qp *qp, struct inbound *inbound, const void *data,
			    uint32_t length)
{
	struct rq *rq = qp->rq;

	if (length > MAX_MESSAGE_BYTES - inbound->length)
		return refuse(FAULT_RECEIVE_LENGTH, "a peer's message is longer than 2 GiB");
	if (rq->shared)
		lock_acquire(&rq->lock, LOCK_RQ); /* a resize moves the WQEs */

	struct visit *visit = visit_begin_at_home();
	enum qp_fault fault = visit ? place(rq, inbound, visit, data, length) : no_visit();

	if (visit)
		visit_end(visit);
	if (rq->shared)
		lock_release(&rq->lock, LOCK_RQ);
	inbound->length += length;
	return fault;
}

static void deliver(struct qp *qp, struct cell *cell, uint32_t flags, uint32_t source_qpn)
{
	cell->qp_index = qp->index;
	cell->source = flags << CELL_FLAGS_SHIFT | source_qpn;
	lock_acquire(&qp->recv_cq->lock, LOCK_CQ);
	arrival_queue(qp->recv_cq, cell);
	lock_release(&qp->recv_cq->lock, LOCK_CQ);
}

enum qp_fault inbound_complete(struct qp *qp, struct inbound *inbound, uint32_t flags,
			       uint32_t immediate)
{
	struct cell cell = { .length = inbound->length,
			     .immediate = immediate,
			     .receive = inbound->number };

	if (flags & CELL_INVALIDATE) {
		struct key_record *record =
			mw_find_to_invalidate(&session.arena, qp->record, immediate);
		uint64_t valid = key_state(immediate, KEY_VALID);

		if (!record)
			return FAULT_ACCESS;
		atomic_compare_exchange_strong(&record->state, &valid,
					       key_state(immediate, KEY_FREE));
	}
	inbound->has_receive = false;
	deliver(qp, &cell, flags, qp->attr.dest_qp_num);
	return FAULT_NONE;
}

void inbound_datagram(struct qp *qp, const struct datagram *datagram)
{
	struct port *port = fabric_port(session.fabric, qp->record->port);
	union {
		struct cell cell;
		uint8_t bytes[sizeof(struct cell) + MAX_CELL_PAYLOAD];
	} whole;
	struct cell *cell = &whole.cell;

	if (datagram->qkey != qp->attr.qkey) {
		port->qkey_violations++;
		explain("QP %#x dropped a datagram with Q_Key %#x, not %#x", qp->ibv.qp_num,
			datagram->qkey, qp->attr.qkey);
		return;
	}
	if (datagram->length > MAX_CELL_PAYLOAD - GRH_BYTES) {
		port->counters[COUNT_MALFORMED]++;
		return;
	}
	address_write_grh(datagram->address, datagram->length, datagram->flags & CELL_IMMEDIATE,
			  cell_payload(cell));
	memcpy(cell_payload(cell) + GRH_BYTES, datagram->payload, datagram->length);
	cell->length = GRH_BYTES + datagram->length;
	cell->immediate = datagram->immediate;
	cell->receive = (uint32_t)load_acquire(&qp->rq->record->posted);
	deliver(qp, cell, datagram->flags | CELL_PAYLOAD | CELL_DATAGRAM, datagram->source_qpn);
}

enum qp_fault inbound_check(const struct qp *qp, uint32_t access, struct ibv_sge range)
{
	struct span span;

	if (range.length > MAX_MESSAGE_BYTES)
		return refuse(FAULT_INVALID_REQUEST, "a peer's request is longer than 2 GiB");
	return match_remote_access(&session.arena, qp->record, access, range, &span);
}

enum qp_fault inbound_write(const struct qp *qp, struct ibv_sge range, uint32_t ahead,
			    const void *data)
{
	struct visit *visit = visit_begin_at_home();
	struct span span;

	if (!visit)
		return no_visit();

	enum qp_fault fault = match_remote_access(&session.arena, qp->record,
						  IBV_ACCESS_REMOTE_WRITE, range, &span);

	if (!fault && span.length && !own_write(visit, span, ahead, data))
		fault = unreachable(FAULT_ACCESS);
	visit_end(visit);
	return fault;
}

enum qp_fault inbound_open_read(const struct qp *qp, struct ibv_sge range, struct span *span,
				struct visit **visit)
{
	*visit = visit_begin_at_home();
	if (!*visit)
		return no_visit();
	*span = (struct span){ 0 };
	if (!range.length)
		return FAULT_NONE;

	enum qp_fault fault = match_remote_access(&session.arena, qp->record,
						  IBV_ACCESS_REMOTE_READ, range, span);

	if (!fault && !(span->address = (uintptr_t)own_locate(*visit, *span, 0, false)))
		fault = unreachable(FAULT_ACCESS);
	if (fault)
		visit_end(*visit);
	return fault;
}

static uint64_t atomic_result(const struct inbound_atomic *atomic, uint64_t original)
{
	uint64_t mask = atomic->value_mask;

	if (atomic->kind == INBOUND_ADD)
		return ((original & ~mask) + (atomic->value & ~mask)) ^
		       ((original ^ atomic->value) & mask);
	if ((original ^ atomic->compare) & atomic->compare_mask)
		return original;
	return (original & ~mask) | (atomic->value & mask);
}

/* Returns false if the visit was cancelled before the word changed. */
static bool update(struct visit *visit, struct span span, char *word,
		   const struct inbound_atomic *atomic, uint64_t *original)
{
	enum guard_result result;

	if (!visit_lock_word(visit, span.address))
		return false;
	*original = 0;
	do
		result = guard_cas64(&visit->guard, word, original,
				     atomic_result(atomic, *original));
	while (result == GUARD_MISMATCH);
	return result == GUARD_DONE;
}

/* This is a visit like a peer's, since peers on this host may wait for its lock. */
enum qp_fault inbound_atomic(const struct qp *qp, const struct inbound_atomic *atomic,
			     uint64_t *original)
{
	uint32_t access =
		atomic->kind == INBOUND_STORE ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_ATOMIC;

	for (;;) {
		struct visit *visit = visit_begin(session.id);
		struct span span;

		if (!visit)
			return no_visit();

		enum qp_fault fault = match_atomic_access(&session.arena, qp->record, access,
							  atomic->address, atomic->rkey, &span);
		char *word = fault ? NULL : own_locate(visit, span, 0, true);
		bool done = !word || update(visit, span, word, atomic, original);

		visit_end(visit);
		if (done)
			return fault || word ? fault : unreachable(FAULT_ACCESS);
	}
}
