#include "hca/cqe.h"

#include "hca/dma.h"
#include "hca/indirect.h"
#include "hca/responder.h"
#include "hca/wqe_ring.h"
#include "ipc/doorbell.h"
#include "ipc/explain.h"
#include "proto/checksum.h"

#include <softhca/dv.h>

/* On Ethernet a datagram's CQE has its kind of header in place of the SL. */
enum { SL_FOR_IPV6 = 1, SL_FOR_IPV4 = 2 };

/* What a CQE says of a datagram's GRH: it is in the receive's first 40 bytes. */
#define GRH_IN_BUFFER (2U << CQE_GRH_SHIFT)

/* NO-REASON: it only translates. */
static void set_error(struct cqe *cqe, enum cqe_opcode opcode, enum ibv_wc_status status)
{
	static const uint8_t syndromes[] = {
		[IBV_WC_LOC_LEN_ERR] = 0x01,	[IBV_WC_LOC_QP_OP_ERR] = 0x02,
		[IBV_WC_LOC_PROT_ERR] = 0x04,	[IBV_WC_WR_FLUSH_ERR] = 0x05,
		[IBV_WC_MW_BIND_ERR] = 0x06,	[IBV_WC_BAD_RESP_ERR] = 0x10,
		[IBV_WC_LOC_ACCESS_ERR] = 0x11, [IBV_WC_REM_INV_REQ_ERR] = 0x12,
		[IBV_WC_REM_ACCESS_ERR] = 0x13, [IBV_WC_REM_OP_ERR] = 0x14,
		[IBV_WC_RETRY_EXC_ERR] = 0x15,	[IBV_WC_RNR_RETRY_EXC_ERR] = 0x16,
		[IBV_WC_REM_ABORT_ERR] = 0x22,
	};

	cqe->time = 0;
	cqe->length = 0;
	/* Any that is not listed reads as a general error. */
	cqe->syndrome =
		status < ARRAY_SIZE(syndromes) && syndromes[status] ? syndromes[status] : UINT8_MAX;
	cqe->opcode_and_owner = (uint8_t)(opcode << CQE_OPCODE_SHIFT);
}

static ALWAYS_INLINE __be64 time_for(const struct cq_record *cq)
{
	return __atomic_load_n(&cq->wants_times, __ATOMIC_RELAXED) ? htobe64(os_now_ns()) : 0;
}

void cqe_complete_send(struct qp *qp, uint64_t wr_id, uint32_t length, enum ibv_wc_status status)
{
	struct cqe_update update; /* All of it is too large to clear for each request. */

	update.word = update.value = 0;
	update.cqe = (struct cqe){ .user_index = htobe32(qp->record->user_index),
				   .length = htobe32(length),
				   .time = time_for(qp->send_cq->record),
				   .qpn = htobe32((uint32_t)(wr_id >> WR_ID_OPCODE_SHIFT) << 24 |
						  qp->qpn),
				   .wqe_counter = htobe16((uint16_t)wr_id) };
	if (unlikely(status))
		set_error(&update.cqe, CQE_REQUESTER_ERROR, status);
	cqe_ring_write_own(qp->send_cq, &update);
}

/* The CQE for the receive of that number, and the word that says that it has completed. */
static ALWAYS_INLINE void begin_receive(struct cqe_update *update, struct cqe_target target,
					uint32_t number)
{
	const struct rq_record *rq = target.rq;

	update->cqe = (struct cqe){ .user_index = htobe32(target.qp->user_index),
				    .time = time_for(target.cq),
				    .qpn = htobe32(load_relaxed(&target.qp->qpn)),
				    .wqe_counter = htobe16((uint16_t)number) };
	if (rq->shared) {
		update->word = load_relaxed(&rq->block) +
			       (uint64_t)(number & ((1U << rq->log_slots % 32) - 1)) * rq->stride;
		update->value = CLAIM_COMPLETED;
	} else {
		update->word = target.qp->rq + offsetof(struct rq_record, taken);
		update->value = load_relaxed(&rq->taken) + 1;
	}
}

static ALWAYS_INLINE void describe(struct cqe *cqe, const struct qp_record *qp,
				   const struct cell *cell)
{
	uint32_t flags = cell_flags(cell);
	enum cqe_opcode opcode = flags & CELL_WRITE	   ? CQE_WRITE_IMMEDIATE
				 : flags & CELL_IMMEDIATE  ? CQE_SEND_IMMEDIATE
				 : flags & CELL_INVALIDATE ? CQE_SEND_INVALIDATE
							   : CQE_SEND;

	cqe->slid = htobe16(qp->ways[0].dlid);
	cqe->source = htobe32((uint32_t)qp->ways[0].sl << CQE_SL_SHIFT | (cell->source & QPN_MASK));
	cqe->immediate = flags & CELL_INVALIDATE ? htobe32(cell->immediate) : cell->immediate;
	cqe->length = htobe32(cell->length);
	cqe->opcode_and_owner = (uint8_t)(opcode << CQE_OPCODE_SHIFT |
					  (flags & CELL_SOLICITED ? CQE_SOLICITED : 0));
}

/* For a target that many connections share. */
static COLD void describe_shared(struct cqe *cqe, struct session *session,
				 const struct qp_record *qp, const struct cell *cell)
{
	if (qp->type == QPT_XRC_SRQ) {
		cqe->qpn = htobe32(cell->source & QPN_MASK);
		cqe->source = 0;
	} else if (session->subnet) {
		cqe->slid = htobe16((uint16_t)cell->buffer);
	}
	if (cell_flags(cell) & CELL_FAILED)
		set_error(cqe, CQE_RESPONDER_ERROR, (enum ibv_wc_status)cell->immediate);
}

/* ---- Datagrams, which take their receive only now ---- */

static bool has_trailer(const struct session *session, const struct qp_record *qp)
{
	return qp->type == (session->subnet ? IBV_QPT_UD : IBV_QPT_RAW_PACKET);
}

static void describe_for_kernel(struct cqe *cqe, const struct session *session,
				const struct cell *cell, uint32_t length, uint32_t parts)
{
	uint32_t header = session->subnet ? GRH_BYTES + IPOIB_HEADER_BYTES : ETHERNET_HEADER_BYTES;

	if (length > header)
		cqe->sum = checksum_fold(
			checksum_add(0, cell_payload(cell) + header, length - header));
	if (cqe->hash)
		cqe->hashed = (uint8_t)((parts & HAS_IPV4 ? CQE_HASH_IPV4 : CQE_HASH_IPV6) |
					(parts & HAS_TCP ? CQE_HASH_TCP : 0) |
					(parts & HAS_UDP ? CQE_HASH_UDP : 0));
}

static void describe_datagram(struct cqe *cqe, const struct session *session,
			      const struct qp_record *qp, const struct cell *cell, uint32_t length)
{
	uint32_t source = cell->source & QPN_MASK;
	struct datagram_trailer trailer;

	cqe->length = htobe32(length);
	if (!has_trailer(session, qp)) {
		source |= (uint32_t)(cell_payload(cell)[0] >> 4 == 6 ? SL_FOR_IPV6 : SL_FOR_IPV4)
			  << CQE_SL_SHIFT;
		cqe->source = htobe32(source | GRH_IN_BUFFER);
		return;
	}
	memcpy(&trailer, cell_payload(cell) + length, sizeof(trailer));
	cqe->slid = htobe16(trailer.slid);
	cqe->path_bits = trailer.path_bits;
	cqe->source = htobe32(source | (uint32_t)trailer.sl << CQE_SL_SHIFT |
			      (trailer.lacks_grh ? 0 : GRH_IN_BUFFER));
	cqe->hash = htobe32(trailer.hash);
	cqe->vlan = htobe16(trailer.cvlan);
	cqe->checks = CQE_L2_OK | (trailer.checksum_ok ? CQE_L3_OK | CQE_L4_OK : 0);
	cqe->headers = (trailer.has_cvlan ? CQE_VLAN_STRIPPED : 0) |
		       (trailer.parts & HAS_IPV4 ? CQE_IPV4 : 0) |
		       (trailer.parts & HAS_IPV6 ? CQE_IPV6 : 0) |
		       (trailer.parts & HAS_TCP ? CQE_TCP : 0) |
		       (trailer.parts & HAS_UDP ? CQE_UDP : 0);
	if (qp->type == IBV_QPT_RAW_PACKET || trailer.flow_tag)
		cqe->qpn = htobe32(trailer.flow_tag & QPN_MASK);
	if (unlikely(load_relaxed(&qp->traits) & QP_FEEDS_KERNEL))
		describe_for_kernel(cqe, session, cell, length, trailer.parts);
}

/* Returns an enum match_result. */
static enum match_result take_receive(const struct cqe_writer *writer, struct cqe_target target,
				      const struct rq_layout *layout, uint32_t *number)
{
	const struct guard *guard = &writer->visit->guard;
	struct qp_record *qp = (struct qp_record *)target.qp;
	uint64_t posted = load_acquire(&target.rq->posted);

	if (!target.rq->shared) {
		*number = (uint32_t)load_relaxed(&target.rq->taken);
		return *number == (uint32_t)posted ? MATCH_EMPTY : MATCH_TAKEN;
	}
	/* A writer that lost the lock has left its receive. */
	*number = load_relaxed(&qp->holding);
	if (load_relaxed(&rq_wqe(layout, *number)->claim) == claim_by(load_relaxed(&qp->qpn)))
		return MATCH_TAKEN;
	enum match_result result = match_claim(guard, target.rq, layout, qp, posted, number);

	if (result == MATCH_TAKEN && match_limit_reached(guard, target.rq))
		doorbell_ring(writer->peer, DOORBELL_SRQ, target.rq->srq_id);
	return result;
}

/* Returns an enum qp_error, -EINTR or -EBUSY. */
static int place(const struct cqe_writer *writer, struct cqe_target target,
		 const struct receive_wqe *wqe, uint8_t *bytes, uint32_t length)
{
	struct scatter_list list;
	int ret = (int)match_scatter(writer->peer->arena, (struct key_use){ target.rq->pd }, wqe,
				     (uint32_t)min_u64(target.rq->max_sge, MAX_SGE), length, &list);

	for (uint32_t i = 0; !ret && i < list.count; bytes += list.spans[i++].length)
		ret = indirect_pass((struct passage){ writer->visit, writer->peer, true },
				    list.spans[i], bytes);
	if (ret >= 0 || ret == -EINTR || ret == -EBUSY)
		return ret;
	return refuse(QP_ERROR_RECEIVE_PROTECTION,
		      "a receive's memory was unmapped after its registration");
}

static COLD void fail_queue_pair(const struct cqe_writer *writer, struct qp_record *qp,
				 uint32_t index)
{
	uint64_t state_word = load_relaxed(&qp->state_word);

	explain_leave(writer->visit->session, qp->qpn);
	tell(writer->visit->session, "QP %#x: a receive of a datagram ends with an error", qp->qpn);
	while (word_receives(state_word) &&
	       guard_cas64(&writer->visit->guard, &qp->state_word, &state_word,
			   state_word | (uint64_t)refuse_as(QP_ERROR_REPORTED)
						<< WORD_ERROR_SHIFT) == GUARD_MISMATCH)
		continue;
	doorbell_ring(writer->peer, DOORBELL_QP, index);
}

static COLD int drop_datagram(struct session *session, const struct qp_record *qp)
{
	fabric_port(session->fabric, qp->port)->receive_drops++;
	tell(session, "QP %#x drops a datagram", qp->qpn);
	return 0;
}

static NOINLINE int deliver_datagram(const struct cqe_writer *writer, struct cqe_target target,
				     const struct cell *cell)
{
	struct session *session = writer->visit->session;
	struct qp_record *qp = (struct qp_record *)target.qp;
	uint32_t length =
			 cell->length -
			 (has_trailer(session, qp) ? (uint32_t)sizeof(struct datagram_trailer) : 0),
		 number;
	struct cqe_update update;
	struct rq_layout layout;
	int ret = wqe_ring_is_due(target.rq, load_relaxed(&target.rq->taken))
			  ? wqe_ring_fetch(writer->visit, writer->peer, target.rq)
			  : 0;

	if (ret)
		return ret;

	enum match_result result = match_layout(writer->peer->arena, target.rq, &layout) &&
						   !word_error(load_relaxed(&qp->state_word))
					   ? take_receive(writer, target, &layout, &number)
					   : MATCH_EMPTY;

	if (result == MATCH_CANCELLED || !guard_holds(&writer->visit->guard))
		return -EINTR;
	if (result == MATCH_EMPTY) {
		explain("it had no receive");
		return drop_datagram(session, qp);
	}
	int error = place(writer, target, rq_wqe(&layout, number), cell_payload(cell), length);

	if (error < 0)
		return error;
	if (error == QP_ERROR_RECEIVE_LENGTH && load_relaxed(&qp->traits) & QP_FEEDS_KERNEL)
		return drop_datagram(session, qp);
	begin_receive(&update, target, number);
	describe(&update.cqe, qp, cell);
	describe_datagram(&update.cqe, session, qp, cell, length);
	if (error) {
		set_error(&update.cqe, CQE_RESPONDER_ERROR,
			  responder_effects((enum qp_error)error)->receive);
		/* First, so that whoever sees the CQE finds the queue pair in error. */
		fail_queue_pair(writer, qp, cell->qp_index);
	}

	ret = cqe_ring_write(writer, &update);
	if (!ret && !error) {
		counter_add(&qp->traffic.in_bytes,
			    length - (qp->type == IBV_QPT_RAW_PACKET ? 0 : GRH_BYTES));
		counter_add(&qp->traffic.in_packets, 1);
	}
	return ret;
}

static ALWAYS_INLINE int deliver_locked(const struct cqe_writer *writer, struct cqe_target target,
					const struct cell *cell)
{
	struct cqe_update update;

	if (cell_flags(cell) & CELL_DATAGRAM)
		return deliver_datagram(writer, target, cell);
	begin_receive(&update, target, cell->receive);
	describe(&update.cqe, target.qp, cell);
	if (unlikely(target.qp->type >= QPT_DCT))
		describe_shared(&update.cqe, writer->visit->session, target.qp, cell);
	return cqe_ring_write(writer, &update);
}

NOINLINE int cqe_deliver(struct visit *visit, struct peer *peer, struct cqe_target target,
			 const struct cell *cell)
{
	struct cqe_writer writer = { visit, peer, target.cq, target.cqes };
	int ret = cqe_ring_open(&writer);

	if (unlikely(ret))
		return ret;
	ret = deliver_locked(&writer, target, cell);
	cqe_ring_close(&writer);
	return ret;
}

static struct cqe_target target_of(const struct qp *qp)
{
	return (struct cqe_target){ qp->record, qp->rq->record, qp->recv_cq->record };
}

struct own_arrival {
	const struct qp *qp;
	const struct cell *cell;
};

static int deliver_at_home(struct visit *visit, struct peer *self, const void *argument)
{
	const struct own_arrival *arrival = argument;

	return cqe_deliver(visit, self, target_of(arrival->qp), arrival->cell);
}

void cqe_deliver_own(struct qp *qp, const struct cell *cell)
{
	dma_work_at_home(qp->session, deliver_at_home, &(struct own_arrival){ qp, cell });
}

bool cqe_fail_receive(struct qp *qp, enum ibv_wc_status status, uint32_t *number)
{
	const struct rq *rq = qp->rq;
	struct cqe_update update;

	cqe_ring_write_own(qp->recv_cq, NULL);
	if (!rq->shared)
		rq_refresh(rq);
	*number = (uint32_t)(rq->shared ? load_relaxed(&qp->record->holding)
					: load_relaxed(&rq->record->taken));
	if (rq->shared ? load_relaxed(&rq_wqe(&rq->layout, *number)->claim) != claim_by(qp->qpn)
		       : *number == (uint32_t)load_relaxed(&rq->record->posted))
		return false;
	begin_receive(&update, target_of(qp), *number);
	set_error(&update.cqe, CQE_RESPONDER_ERROR, status);
	cqe_ring_write_own(qp->recv_cq, &update);
	return !qp->recv_cq->overrun;
}

void cqe_report_signature(struct visit *visit, struct peer *peer, uint64_t cq,
			  const struct signature_error *error)
{
	enum { BAD_REF_TAG = 1 << 11, BAD_APP_TAG = 1 << 12, BAD_GUARD = 1 << 13 };
	bool is_guard = error->field == SOFTHCADV_DIF_GUARD,
	     is_ref_tag = error->field == SOFTHCADV_DIF_REF_TAG;
	unsigned shift = is_guard && !error->is_crc32 ? 16 : 0;
	struct cqe_update update = {
		.cqe = { .signature_error = { .expected_guard = is_ref_tag ? 0
									   : htobe32(error->expected
										     << shift),
					      .actual_guard =
						      is_ref_tag ? 0
								 : htobe32(error->actual << shift),
					      .expected_ref_tag =
						      is_ref_tag ? htobe32(error->expected) : 0,
					      .actual_ref_tag =
						      is_ref_tag ? htobe32(error->actual) : 0,
					      .syndrome = htobe16(is_guard     ? BAD_GUARD
								  : is_ref_tag ? BAD_REF_TAG
									       : BAD_APP_TAG),
					      .is_in_memory = error->is_in_memory,
					      .key = htobe32(error->key),
					      .offset = htobe64(error->offset) },
			 .opcode_and_owner = CQE_SIGNATURE_ERROR << CQE_OPCODE_SHIFT }
	};
	struct cqe_writer writer = { visit, peer, arena_at(peer->arena, cq) };

	if (!writer.cq || cqe_ring_open(&writer))
		return;
	cqe_ring_write(&writer, &update);
	cqe_ring_close(&writer);
}
