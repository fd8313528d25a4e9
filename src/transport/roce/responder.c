#include "transport/roce/responder.h"

#include "hca/qp_state.h"
#include "transport/roce/xrc_responder.h"

#define HOLD_ACK_NS (50 * NS_PER_US)
#define CREDIT_AGAIN_NS (4 * NS_PER_MS) /* and four times as long each time */
#define MAX_CREDITS 5
#define ONE_CREDIT (AETH_ACK | 1)

static void wake(struct qp *qp)
{
	qp->transport->wake(qp);
}

void responder_init(struct responder *r, struct qp *qp)
{
	r->waiter.qp = qp;
	r->waiter.wake = wake;
	list_init(&r->waiter.node);
}

void responder_fini(struct responder *r)
{
	rq_cancel_wait(&r->waiter);
	free(r->replies);
}

static uint32_t expected_psn(const struct responder *r, const struct qp *qp)
{
	return qp->attr.rq_psn + r->taken;
}

static void send_answer(const struct responder *r, const struct turn *turn, uint8_t syndrome,
			uint32_t psn)
{
	packets_emit(turn,
		     &(struct packet){ .opcode = BTH_ACKNOWLEDGE,
				       .dest_qpn = turn->qp->attr.dest_qp_num,
				       .psn = psn,
				       .syndrome = syndrome,
				       .msn = r->msn },
		     NULL);
}

/* A later answer replaces an earlier one, which it implies. */
static void owe(struct responder *r, uint8_t syndrome)
{
	r->answer_due = true;
	r->syndrome = syndrome;
}

static uint8_t nak_for(enum qp_error error)
{
	return packets_nak_for(responder_effects(error)->requester);
}

static COLD void fail(struct responder *r, const struct turn *turn, enum qp_error error,
		      uint32_t psn)
{
	qp_count(turn->qp, COUNT_REFUSED);
	r->answer_due = false;
	explain_leave(turn->qp->session, turn->qp->qpn);
	send_answer(r, turn, nak_for(error), psn);
	/* A DC target outlives the errors of its initiators. */
	if (turn->qp->type == QPT_DCT)
		r->last_nak = nak_for(error);
	else
		qp_fail(turn->qp, error);
}

/* Returns false if that ended the connection. */
static bool send_replies(struct responder *r, const struct turn *turn)
{
	struct reply failed;
	enum qp_error error =
		replies_any(r->replies) ? replies_send(r->replies, turn, &failed) : QP_ERROR_NONE;

	if (!error)
		return true;
	/*
	 * The requester may have had its answer, and the program have taken the memory back since.
	 */
	if (failed.is_repeat)
		send_answer(r, turn, nak_for(error), failed.psn);
	else
		fail(r, turn, error, failed.psn);
	return failed.is_repeat;
}

/* ---- Executing a request ---- */

static enum qp_error check_shape(const struct responder *r, const struct qp *qp,
				 const struct packet *packet)
{
	unsigned traits = bth_traits(packet);
	uint32_t mtu = packets_mtu(qp);

	if (!traits)
		return refuse(QP_ERROR_INVALID_REQUEST, "QP %#x got the unknown opcode %#x",
			      qp->qpn, packet->opcode);
	if (traits & BTH_STARTS ? r->message : !(traits & r->message))
		return refuse(QP_ERROR_INVALID_REQUEST, "QP %#x got opcode %#x out of its order",
			      qp->qpn, packet->opcode);
	if (traits & BTH_ENDS ? packet->length > mtu : packet->length != mtu)
		return refuse(QP_ERROR_INVALID_REQUEST,
			      "QP %#x, with a path MTU of %u, got a packet of %u bytes", qp->qpn,
			      mtu, packet->length);
	return QP_ERROR_NONE;
}

/* For ibv_query_qp, and for the manager, which acknowledges it if this process cannot. */
static void show_progress(const struct qp *qp, uint32_t psn, uint32_t msn)
{
	store_release(
		&qp->record->progress,
		qp_progress(word_incarnation(load_relaxed(&qp->record->state_word)), psn, msn));
}

static int complete(struct responder *r, const struct turn *turn, const struct packet *packet)
{
	/* First, since a thread that sees the completion may end the process. */
	show_progress(turn->qp, packet->psn + 1, r->msn + 1);
	r->unanswered_messages++;
	r->message_ns = turn->now_ns;
	return (int)inbound_complete(turn->qp, &r->inbound, packets_cell_flags(packet),
				     packet->immediate);
}

static int take_send(struct responder *r, const struct turn *turn, const struct packet *packet)
{
	if (roce_is_shared_target(turn->qp)) {
		uint32_t done = bth_traits(packet) & BTH_STARTS ? 0 : r->inbound.length;
		int result = xrc_take_data(turn->qp, packet, done, (struct ibv_sge){ 0 });

		r->inbound.length = done + (result ? 0 : packet->length);
		return result < 0 ? RESPONDER_NOT_READY : result;
	}
	if (bth_traits(packet) & BTH_STARTS &&
	    !inbound_begin_send(turn->qp, &r->inbound, packet->payload, packet->length))
		return responder_lacks_receive(turn->qp->session, turn->qp->record);

	enum qp_error error = inbound_place(turn->qp, &r->inbound, packet->payload, packet->length);

	return error || !(bth_traits(packet) & BTH_ENDS) ? (int)error : complete(r, turn, packet);
}

static int take_write(struct responder *r, const struct turn *turn, const struct packet *packet)
{
	struct qp *qp = turn->qp;
	unsigned traits = bth_traits(packet);

	if (traits & BTH_STARTS) {
		r->write = (struct ibv_sge){ packet->address, packet->dma_length, packet->rkey };
		r->write_length = packet->dma_length;
	}
	if (traits & BTH_ENDS ? packet->length != r->write.length
			      : packet->length >= r->write.length)
		return refuse(QP_ERROR_INVALID_REQUEST,
			      "QP %#x got a write whose packets do not add up to its %u bytes",
			      qp->qpn, r->write_length);
	if (roce_is_shared_target(qp)) {
		int result = xrc_take_data(qp, packet, r->write_length - r->write.length, r->write);

		r->write.addr += result ? 0 : packet->length;
		r->write.length -= result ? 0 : packet->length;
		return result < 0 ? RESPONDER_NOT_READY : result;
	}

	/* A write of one plain packet is checked as it is placed. */
	bool has_immediate = traits & BTH_HAS_IMMEDIATE;
	int error = has_immediate || (traits & (BTH_STARTS | BTH_ENDS)) == BTH_STARTS
			    ? inbound_admit_write(qp, r->write, has_immediate ? &r->inbound : NULL)
			    : 0;

	if (error)
		return error;
	error = (int)inbound_write(qp,
				   (struct ibv_sge){ r->write.addr, packet->length, r->write.lkey },
				   r->write.length - packet->length, packet->payload);
	r->write.addr += packet->length;
	r->write.length -= packet->length;
	if (error || !has_immediate)
		return error;
	r->inbound.length = r->write_length;
	return complete(r, turn, packet);
}

static int perform_atomic(struct qp *qp, const struct packet *packet, struct reply_queue replies,
			  uint64_t *original)
{
	struct inbound_atomic atomic = { INBOUND_ADD, packet->rkey, packet->address };

	if (bth_operation(packet) == BTH_FETCH_ADD) {
		atomic.value = packet->swap_add;
	} else if (bth_operation(packet) == BTH_COMPARE_SWAP) {
		atomic.kind = INBOUND_SWAP;
		atomic.value = packet->swap_add;
		atomic.compare = packet->compare;
		atomic.value_mask = atomic.compare_mask = UINT64_MAX;
	} else if (bth_traits(packet) & BTH_HAS_ATOMIC_ETH) {
		if (!packets_read_masked(packet, &atomic))
			return refuse_as(QP_ERROR_INVALID_REQUEST);
	} else if (packet->length == ATOMIC_BYTES && packet->dma_length == ATOMIC_BYTES) {
		atomic.kind = INBOUND_STORE;
		atomic.value_mask = UINT64_MAX;
		memcpy(&atomic.value, packet->payload, ATOMIC_BYTES);
	} else {
		return refuse(QP_ERROR_INVALID_REQUEST, "an atomic write has not 8 bytes");
	}
	return roce_is_shared_target(qp) ? xrc_take_atomic(qp, packet->srqn, &atomic, original)
					 : (int)inbound_atomic(qp, &atomic, replies, original);
}

/* An atomic write is answered as an empty read is. */
static struct reply reply_for(const struct packet *packet, uint32_t msn)
{
	struct reply reply = { packet->psn, msn, packet->srqn,
			       .is_atomic = bth_traits(packet) & BTH_HAS_ATOMIC_ETH };

	if (bth_operation(packet) == BTH_READ_REQUEST)
		reply.rest = (struct ibv_sge){ packet->address, packet->dma_length, packet->rkey };
	return reply;
}

static int take_read_or_atomic(struct responder *r, struct qp *qp, const struct packet *packet)
{
	struct reply reply = reply_for(packet, r->msn + 1);
	struct reply_queue replies = { replies_first_time(r->replies),
				       (uint32_t)max_u64(qp->attr.max_dest_rd_atomic, 1) };

	if (roce_is_shared_target(qp) &&
	    responder_check_depth(qp->record, replies.length, replies.limit))
		return refuse_as(QP_ERROR_INVALID_REQUEST);
	if (!r->replies && !(r->replies = replies_create()))
		return refuse(QP_ERROR_FATAL, "QP %#x has no memory for a read", qp->qpn);

	int result = bth_operation(packet) != BTH_READ_REQUEST
			     ? perform_atomic(qp, packet, replies, &reply.original)
		     : roce_is_shared_target(qp) ? xrc_check_range(qp, packet)
						 : (int)inbound_admit_read(qp, reply.rest, replies);

	if (result)
		return result < 0 ? RESPONDER_NOT_READY : result;
	replies_add(r->replies, &reply);
	r->taken += packets_for(qp, reply.rest.length) - 1;
	r->answer_due = false; /* the reply acknowledges all before it */
	return QP_ERROR_NONE;
}

static int execute(struct responder *r, const struct turn *turn, const struct packet *packet)
{
	struct qp *qp = turn->qp;
	unsigned traits = bth_traits(packet);
	int result = (int)check_shape(r, qp, packet);

	if (!result)
		result = traits & BTH_IS_SEND	 ? take_send(r, turn, packet)
			 : traits & BTH_IS_WRITE ? take_write(r, turn, packet)
						 : take_read_or_atomic(r, qp, packet);
	if (result)
		return result;
	r->taken++;
	r->msn += !!(traits & BTH_ENDS);
	r->message = traits & BTH_ENDS ? 0 : traits & (BTH_IS_SEND | BTH_IS_WRITE);
	show_progress(qp, expected_psn(r, qp), r->msn);
	return QP_ERROR_NONE;
}

/* ---- Sequence ---- */

static void take_duplicate(struct responder *r, const struct qp *qp, const struct packet *packet)
{
	qp_count(qp, COUNT_DUPLICATE);
	if (!bth_traits(packet) || bth_traits(packet) & (BTH_IS_SEND | BTH_IS_WRITE)) {
		if (!r->answer_due)
			owe(r, AETH_ACK_NO_CREDIT_COUNT);
		r->converses = false;
		return;
	}

	struct reply reply = reply_for(packet, r->msn);

	reply.is_repeat = true;
	if (r->replies &&
	    packets_for(qp, reply.rest.length) <=
		    (uint32_t)-psn_distance(packet->psn, expected_psn(r, qp)) &&
	    (!reply.is_atomic || replies_recall(r->replies, packet->psn, &reply.original)))
		replies_add(r->replies, &reply);
}

/*
 * One NAK is due for a gap (IBTA 9.7.5.2.4). A PSN that does not rise shows that the requester has
 * gone back and lost the packet again, or is probing, and so gets another.
 */
static void take_stray(struct responder *r, const struct qp *qp, uint32_t psn)
{
	qp_count(qp, COUNT_OUT_OF_SEQUENCE);
	if (!r->sent_nak || psn_distance(psn, r->last_stray_psn) <= 0)
		owe(r, AETH_NAK_SEQUENCE);
	r->sent_nak = true;
	r->last_stray_psn = psn;
}

static void starve(struct responder *r, const struct turn *turn, uint32_t psn)
{
	owe(r, AETH_RNR_NAK | turn->qp->attr.min_rnr_timer);
	r->sent_nak = true;
	r->last_stray_psn = psn;
	r->is_starved = turn->qp->type != QPT_DCT; /* which has no timers */
	r->credits_sent = 0;
}

static void receive_reliable(struct responder *r, const struct turn *turn,
			     const struct packet *packet)
{
	int32_t distance = psn_distance(packet->psn, expected_psn(r, turn->qp));

	if (unlikely(distance)) {
		if (distance < 0)
			take_duplicate(r, turn->qp, packet);
		else
			take_stray(r, turn->qp, packet->psn);
		return;
	}
	if (!send_replies(r, turn))
		return;

	int result = execute(r, turn, packet);

	if (unlikely(result == RESPONDER_NOT_READY)) {
		starve(r, turn, packet->psn);
	} else if (unlikely(result)) {
		fail(r, turn, (enum qp_error)result, packet->psn);
	} else {
		r->sent_nak = false;
		rq_cancel_wait(&r->waiter);
		r->is_starved = false;
		if (r->answer_due ||
		    (packet->wants_ack && bth_traits(packet) & (BTH_IS_SEND | BTH_IS_WRITE)))
			owe(r, AETH_ACK_NO_CREDIT_COUNT);
	}
}

/* A gap costs the message that it falls in, and the next one starts the count anew (IBTA 9.8.2). */
static void receive_unreliable(struct responder *r, const struct turn *turn,
			       const struct packet *packet)
{
	struct qp *qp = turn->qp;
	bool starts = bth_traits(packet) & BTH_STARTS;

	if (psn_distance(packet->psn, expected_psn(r, qp)) || (!starts && !r->message)) {
		qp_count(qp, COUNT_OUT_OF_SEQUENCE);
		if (r->message) {
			explain("PSN %#x came where %#x was due", packet->psn,
				expected_psn(r, qp) & PSN_MASK);
			qp_tell_drop(qp, "a message");
		}
		r->message = 0;
		if (!starts)
			return;
		r->taken = packet->psn - qp->attr.rq_psn;
	}

	int result = execute(r, turn, packet);

	if (!result)
		return;
	r->message = 0;
	r->taken++;
	if (result != RESPONDER_DROPS)
		qp_count(qp, COUNT_REFUSED);
	if (result != RESPONDER_DROPS && !responder_survives(qp->record, (enum qp_error)result))
		qp_fail(qp, (enum qp_error)result);
	else
		qp_tell_drop(qp, "a message");
}

void responder_receive(struct responder *r, const struct turn *turn, const struct packet *packet)
{
	if (unlikely(turn->qp->state == IBV_QPS_RTR) && turn->qp->type != QPT_DCT)
		qp_note_contact(turn->qp);
	if (unlikely(r->last_nak))
		send_answer(r, turn, r->last_nak, expected_psn(r, turn->qp));
	else if (qp_is_reliable(turn->qp))
		receive_reliable(r, turn, packet);
	else
		receive_unreliable(r, turn, packet);
}

/* ---- Answers ---- */

void responder_note_post(struct responder *r, uint64_t now_ns)
{
	r->converses = r->message_ns && now_ns - r->message_ns < HOLD_ACK_NS;
}

/* Tells a requester that waits out an RNR timer, by a credit, that it need wait no longer. */
static uint64_t look_for_receive(struct responder *r, const struct turn *turn)
{
	uint64_t now_ns = turn->now_ns;

	if (r->credits_sent && now_ns < r->look_again_ns)
		return r->look_again_ns;
	if (rq_await(turn->qp->rq, &r->waiter)) {
		r->credits_sent = 0;
		return NEVER;
	}
	send_answer(r, turn, ONE_CREDIT, expected_psn(r, turn->qp) - 1);
	r->look_again_ns = now_ns + (CREDIT_AGAIN_NS << 2 * r->credits_sent++);
	r->is_starved = r->credits_sent < MAX_CREDITS;
	return r->is_starved ? r->look_again_ns : NEVER;
}

uint64_t responder_transmit(struct responder *r, const struct turn *turn, bool may_hold)
{
	struct qp *qp = turn->qp;
	bool is_open = word_receives(load_relaxed(&qp->record->state_word));

	if (is_open && send_replies(r, turn) && replies_any(r->replies))
		return turn->now_ns;
	if (r->answer_due) {
		bool is_ack = r->syndrome == AETH_ACK_NO_CREDIT_COUNT;
		uint64_t due_ns = r->message_ns + HOLD_ACK_NS;

		r->converses &= turn->now_ns < due_ns;
		if (may_hold && is_open && is_ack && r->converses && r->unanswered_messages == 1)
			return due_ns;
		send_answer(r, turn, r->syndrome, expected_psn(r, qp) - is_ack);
		r->answer_due = false;
	}
	r->unanswered_messages = 0;
	return is_open && r->is_starved ? look_for_receive(r, turn) : NEVER;
}
