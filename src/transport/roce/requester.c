#include "transport/roce/requester.h"

#include "hca/requester.h"

/* A long read is asked for in parts, so that the window holds back its responses too. */
#define READ_PART_BYTES (64 * KIB)
#define READ_PARTS_WANTED 4

/* A responder in software cannot promise to be quicker. Adapters, too, have a least timeout. */
#define MIN_TIMEOUT_CODE 10
#define MAX_PROBE_DOUBLINGS 12

/* Time enough for the peer's manager to answer for a process that is stopped. */
#define MIN_SILENCE_NS (64 * NS_PER_MS)
#define MIN_STOPPED_WAIT_NS (32 * NS_PER_MS)

/* Queue pairs that may wait for a receive for ever try again so often, all of them together. */
#define FIRST_RNR_GAP_NS (16 * NS_PER_US)
#define MAX_RNR_DOUBLINGS 7
#define MAX_RNR_WAIT_NS (4 * NS_PER_S)

/* A DCI's connection ends with its request. */
static bool is_running(const struct qp *qp)
{
	return (qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_SQD) &&
	       (qp->type != QPT_DCI || qp->sq.executed != qp->sq.posted);
}

static struct request *request_at(const struct qp *qp, struct cursor cursor)
{
	return sq_request(&qp->sq, cursor.count);
}

static uint32_t packets_left(const struct qp *qp, struct cursor cursor)
{
	return packets_for(qp, request_at(qp, cursor)->length) - (cursor.psn - cursor.first_psn);
}

/* `packets` is at most what its request has left. */
static void step(const struct qp *qp, struct cursor *cursor, uint32_t packets)
{
	bool ends = packets == packets_left(qp, *cursor);

	cursor->psn += packets;
	if (ends)
		*cursor = (struct cursor){ cursor->count + 1, cursor->psn, cursor->psn };
}

static uint32_t depth(const struct qp *qp)
{
	return (uint32_t)max_u64(qp->attr.max_rd_atomic, 1);
}

/* A part's end never moves, since a responder takes a repeated read only within the first. */
static uint32_t packets_left_in_part(const struct qp *qp, struct cursor cursor)
{
	uint32_t part = packets_for(qp, READ_PART_BYTES) *
			(uint32_t)max_u64(READ_PARTS_WANTED / depth(qp), 1);

	return (uint32_t)min_u64(packets_left(qp, cursor),
				 part - (cursor.psn - cursor.first_psn) % part);
}

static uint64_t time_after(uint64_t now_ns, uint64_t duration_ns)
{
	return duration_ns == NEVER ? NEVER : now_ns + duration_ns;
}

static uint64_t timeout_of(const struct qp *qp)
{
	uint8_t code = qp->attr.timeout;

	return sq_ack_timeout_ns(code ? (uint8_t)max_u64(code, MIN_TIMEOUT_CODE) : 0);
}

static uint32_t in_flight(const struct requester *r)
{
	return r->next.psn - r->oldest.psn;
}

static void set_probe(struct requester *r, const struct turn *turn)
{
	r->probe_ns = turn->now_ns + (window_patience_ns(r->share.window)
				      << min_u64(r->probes / 2, MAX_PROBE_DOUBLINGS));
}

static void set_timeout(struct requester *r, const struct turn *turn)
{
	r->timeout_ns = time_after(turn->now_ns, timeout_of(turn->qp));
	if (r->timeouts == turn->qp->attr.retry_cnt)
		r->timeout_ns = max_u64(r->timeout_ns, r->heard_ns + MIN_SILENCE_NS);
}

static void restart_timers(struct requester *r, const struct turn *turn)
{
	r->timeouts = r->probes = 0;
	r->heard_ns = turn->now_ns;
	r->held_since_ns = 0;
	set_timeout(r, turn);
	set_probe(r, turn);
}

static void go_back(struct requester *r)
{
	r->next = r->oldest;
	r->replies_due = r->unasked = 0;
	r->has_yielded = false;
	share_stop_timing(&r->share);
}

/*
 * A sign of loss that comes too soon to be an answer to the last try is ignored. Otherwise a
 * network that reorders or duplicates would turn each try into several more.
 */
static void go_back_for_loss(struct requester *r, const struct turn *turn)
{
	if (r->oldest.psn == r->retried_psn && turn->now_ns < r->retry_heard_ns)
		return;
	r->retried_psn = r->oldest.psn;
	r->retry_heard_ns = turn->now_ns + window_soonest_answer_ns(r->share.window);
	share_note_loss(&r->share, r->oldest.psn, r->end_psn, turn->now_ns);
	go_back(r);
}

/* ---- Responses ---- */

static void advance(struct requester *r, const struct turn *turn, uint32_t packets)
{
	uint32_t count = r->oldest.count;

	step(turn->qp, &r->oldest, packets);
	if ((int32_t)(r->oldest.psn - r->next.psn) > 0)
		go_back(r);
	share_advance(&r->share, packets, r->oldest.psn, turn->now_ns);
	restart_timers(r, turn);
	r->saw_gap = r->awaits_receive = r->is_out_of_step = false;
	r->is_cautious = r->has_yielded = false;
	r->rnr_retries = 0;
	r->rnr_until_ns = 0;
	if (r->oldest.count != count)
		sq_end_oldest(turn->qp, IBV_WC_SUCCESS);
}

/* Returns false if a read or an atomic before `end_psn` still lacks its response. */
static bool acknowledge(struct requester *r, const struct turn *turn, uint32_t end_psn)
{
	while (r->oldest.psn != end_psn) {
		if (request_awaits_reply(request_at(turn->qp, r->oldest)))
			return false;
		advance(r, turn,
			(uint32_t)min_u64(packets_left(turn->qp, r->oldest),
					  end_psn - r->oldest.psn));
	}
	return true;
}

/* Goes back once for each pass of the responder's, which shows by a PSN that does not rise. */
static void note_gap(struct requester *r, const struct turn *turn, uint32_t psn)
{
	if (!r->saw_gap || (int32_t)(psn - r->gap_psn) <= 0) {
		qp_count(turn->qp, COUNT_SEQUENCE_NAK);
		go_back_for_loss(r, turn);
	}
	r->saw_gap = true;
	r->gap_psn = psn;
}

static enum ibv_wc_status fill(const struct qp *qp, struct cursor at, const struct packet *packet)
{
	struct request *request = request_at(qp, at);
	uint32_t offset = (at.psn - at.first_psn) * packets_mtu(qp);
	bool is_read = request->opcode == IBV_WR_RDMA_READ;
	bool is_atomic = !is_read && opcodes[request->opcode].fills_buffers;

	if (!request_awaits_reply(request) ||
	    is_atomic != (bth_operation(packet) == BTH_ATOMIC_ACKNOWLEDGE) ||
	    packet->length != (is_read ? min_u64(request->length - offset, packets_mtu(qp)) : 0))
		return refuse(IBV_WC_BAD_RESP_ERR,
			      "QP %#x got opcode %#x with %u bytes in answer to a %s; do the path "
			      "MTUs differ?",
			      qp->qpn, packet->opcode, packet->length,
			      opcodes[request->opcode].name);
	if (is_atomic)
		return request_fill(
			qp->session, request, qp->record->pd, 0,
			&(uint64_t){ request_atomic_reply(request->length, packet->original) },
			request->length);
	return request_fill(qp->session, request, qp->record->pd, offset, packet->payload,
			    packet->length);
}

static void take_reply(struct requester *r, const struct turn *turn, const struct packet *packet)
{
	enum ibv_wc_status status = fill(turn->qp, r->oldest, packet);

	if (status) {
		sq_end_oldest(turn->qp, status);
		return;
	}
	if (r->replies_due && packets_left_in_part(turn->qp, r->oldest) == 1)
		r->replies_due--;
	advance(r, turn, 1);
}

static uint64_t shared_wait_ns(const struct requester *r)
{
	return load_relaxed(&r->share.window->starved) *
	       (FIRST_RNR_GAP_NS << min_u64(r->rnr_retries, MAX_RNR_DOUBLINGS));
}

static void await_responder(struct requester *r)
{
	r->awaits_receive = r->is_cautious = true;
	go_back(r);
}

static void take_rnr_nak(struct requester *r, const struct turn *turn, uint8_t timer_code)
{
	struct qp *qp = turn->qp;
	bool is_limited = qp->attr.rnr_retry != RNR_RETRY_FOREVER;

	qp_count(qp, COUNT_RNR_NAK);
	qp->sq.refused_end = qp->sq.executed + 1;
	/*
	 * A try that came before its time, on the responder's word or as a probe, is not counted.
	 */
	if (turn->now_ns >= r->rnr_until_ns) {
		if (is_limited && r->rnr_retries == qp->attr.rnr_retry) {
			sq_end_oldest(qp, sq_explain_no_receive(qp));
			return;
		}
		r->rnr_until_ns =
			turn->now_ns +
			max_u64(sq_rnr_delay_ns(timer_code),
				is_limited ? 0 : min_u64(shared_wait_ns(r), MAX_RNR_WAIT_NS));
		r->rnr_retries++;
	}
	await_responder(r);
}

/* The peer's manager has said that its process is stopped, which uses up no tries. */
static void take_excuse(struct requester *r, const struct turn *turn, uint32_t psn)
{
	acknowledge(r, turn, psn);
	if (!is_running(turn->qp) || !in_flight(r))
		return;
	r->rnr_until_ns = turn->now_ns + MIN_STOPPED_WAIT_NS + shared_wait_ns(r);
	await_responder(r);
}

static void take_nak(struct requester *r, const struct turn *turn, uint8_t syndrome)
{
	struct qp *qp = turn->qp;

	if (syndrome == AETH_NAK_SEQUENCE) {
		qp_count(qp, COUNT_SEQUENCE_NAK);
		if (!r->awaits_receive)
			go_back_for_loss(r, turn);
		return;
	}

	if (qp->record->path == QP_PATH_REMOTE ||
	    !explain_recall(turn->qp->session, qp->attr.dest_qp_num))
		explain("QP %#x at %s refused it with NAK code %u; that host knows why",
			qp->attr.dest_qp_num, gid_to_text(&qp->address.dgid).text,
			syndrome & AETH_VALUE_MASK);
	sq_end_oldest(qp, packets_status_of_nak(syndrome));
}

/* An acknowledgement of nothing new that has a credit says that a receive has been posted. */
static bool gives_credit(const struct packet *packet)
{
	return packet->syndrome > AETH_ACK && packet->syndrome < AETH_ACK_NO_CREDIT_COUNT;
}

void requester_receive(struct requester *r, const struct turn *turn, const struct packet *packet)
{
	bool is_bare = bth_operation(packet) == BTH_ACKNOWLEDGE;
	unsigned kind =
		bth_traits(packet) & BTH_HAS_AETH ? packet->syndrome & AETH_KIND_MASK : AETH_ACK;
	int32_t distance = psn_distance(packet->psn, r->oldest.psn);
	uint32_t psn = r->oldest.psn + (uint32_t)distance;

	if (kind == AETH_RNR_NAK && packet->solicited) {
		if (r->started && (uint32_t)distance <= r->end_psn - r->oldest.psn)
			take_excuse(r, turn, psn);
	} else if (!r->started || distance < 0 ||
		   (uint32_t)distance >= r->end_psn - r->oldest.psn) {
		if (r->awaits_receive && distance == -1 && is_bare && gives_credit(packet)) {
			r->awaits_receive = false;
			restart_timers(r, turn);
		} else {
			qp_count(turn->qp, COUNT_STALE);
			r->peers_psn = packet->psn + (kind == AETH_ACK);
			r->is_out_of_step =
				is_bare && psn_distance(r->peers_psn, r->oldest.psn) && r->timeouts;
		}
	} else if (!acknowledge(r, turn, psn + (is_bare && kind == AETH_ACK))) {
		note_gap(r, turn, psn);
	} else if (kind == AETH_RNR_NAK) {
		take_rnr_nak(r, turn, packet->syndrome & AETH_VALUE_MASK);
	} else if (kind != AETH_ACK) {
		take_nak(r, turn, packet->syndrome);
	} else if (!is_bare) {
		take_reply(r, turn, packet);
	}
}

/* ---- Requests ---- */

static enum ibv_wc_status send_from(const struct requester *r, const struct turn *turn,
				    struct cursor at, uint32_t count, bool wants_ack)
{
	struct request *request = request_at(turn->qp, at);
	struct burst burst = {
		at.first_psn, turn->qp->attr.dest_qp_num, at.psn - at.first_psn, count,
		wants_ack,    at.psn != r->end_psn
	};

	return request_awaits_reply(request) ? packets_send_request(turn, request, &burst)
					     : packets_send_data(turn, request, &burst);
}

/* Whether more will be sent after these packets, without waiting for their acknowledgement. */
static bool more_follows(const struct qp *qp, struct cursor after)
{
	if (after.psn != after.first_psn)
		return true;
	if (after.count == qp->sq.posted || qp->state != IBV_QPS_RTS || debugging(qp->session))
		return false;

	struct request *request = request_at(qp, after);

	return !opcodes[request->opcode].is_local && !request_awaits_reply(request);
}

/* A request that was acknowledged long ago draws an acknowledgement of all that has come since. */
static void ask_for_ack(struct requester *r, const struct turn *turn)
{
	packets_emit(turn,
		     &(struct packet){ .opcode = BTH_WRITE_ONLY,
				       .wants_ack = true,
				       .dest_qpn = turn->qp->attr.dest_qp_num,
				       .psn = r->oldest.psn - 1 },
		     NULL);
	r->unasked = 0;
}

/* The timers stand still while nothing is in flight. */
static void resume_timers(struct requester *r, const struct turn *turn)
{
	if (r->timeout_ns != NEVER)
		r->timeout_ns += turn->now_ns - min_u64(r->held_since_ns, turn->now_ns);
	r->held_since_ns = 0;
	set_probe(r, turn);
}

static int send_next(struct requester *r, const struct turn *turn)
{
	struct qp *qp = turn->qp;
	struct request *request = request_at(qp, r->next);
	bool awaits_reply = request_awaits_reply(request), is_alone;
	uint32_t window = window_packets(r->share.window);
	uint32_t count = awaits_reply	  ? packets_left_in_part(qp, r->next)
			 : r->is_cautious ? 1
					  : (uint32_t)min_u64(packets_left(qp, r->next),
							      min_u64((window + 1) / 2, MAX_BURST));

	if ((in_flight(r) && (r->is_cautious || r->has_yielded)) ||
	    !share_take(&r->share, count, turn->now_ns, &is_alone))
		return REQUESTER_WAITS;

	struct cursor after = r->next;

	step(qp, &after, count);

	bool is_new = r->next.psn == r->end_psn;
	bool wants_ack = awaits_reply || !is_alone || r->is_cautious ||
			 r->unasked + count >= window / 4 || !more_follows(qp, after);
	enum ibv_wc_status status = send_from(r, turn, r->next, count, wants_ack);

	if (status)
		return (int)status;
	if (r->oldest.psn == r->end_psn)
		restart_timers(r, turn);
	else if (r->held_since_ns)
		resume_timers(r, turn);
	if (!is_new)
		qp_count_resent(qp, awaits_reply ? 1 : count);
	else if (wants_ack)
		share_time(&r->share, after.psn - 1, turn->now_ns);
	if ((int32_t)(after.psn - r->end_psn) > 0) {
		qp->sq.psn = r->end_psn = after.psn;
		r->begun = r->next.count + 1;
	}
	r->unasked = wants_ack ? 0 : r->unasked + count;
	r->replies_due += awaits_reply;
	r->next = after;
	return 0;
}

/* A bind, an invalidation and a request in error each wait until all before them are complete. */
static void send_all(struct requester *r, const struct turn *turn)
{
	struct qp *qp = turn->qp;

	while (is_running(qp) &&
	       r->next.count != (qp->state == IBV_QPS_RTS ? qp->sq.posted : r->begun)) {
		struct request *request = request_at(qp, r->next);
		int result =
			requester_admit(qp, r->next.count,
					(struct send_progress){ r->next.count == r->begun,
								r->next.psn == r->next.first_psn,
								r->replies_due, depth(qp) });

		if (!result && !(result = send_next(r, turn)))
			continue;
		if (result < 0 || r->next.count != r->oldest.count)
			return;
		r->begun = r->next.count = ++r->oldest.count;
		sq_end_oldest(qp, requester_settle(qp, request, result));
	}
}

/*
 * A lost acknowledgement, NAK or last packet would otherwise cost a whole timeout. Repeating the
 * newest packet draws an ACK or a NAK. A responder that sends only one NAK needs the oldest.
 */
static enum ibv_wc_status repeat_one(struct requester *r, const struct turn *turn)
{
	struct qp *qp = turn->qp;
	struct cursor at = r->oldest;

	if (r->probes % 2 == 0)
		while (r->next.psn - at.psn > 1)
			step(qp, &at,
			     (uint32_t)min_u64(packets_left(qp, at), r->next.psn - at.psn - 1));
	qp_count_resent(qp, 1);
	return send_from(
		r, turn, at,
		request_awaits_reply(request_at(qp, at)) ? packets_left_in_part(qp, at) : 1, true);
}

static void probe(struct requester *r, const struct turn *turn)
{
	bool may_repeat = turn->qp->attr.retry_cnt;
	enum ibv_wc_status status = may_repeat ? repeat_one(r, turn) : IBV_WC_SUCCESS;

	if (status || !may_repeat)
		ask_for_ack(r, turn);
	if (r->probes++ && !r->has_yielded)
		r->has_yielded = share_must_yield(&r->share, turn->now_ns);
	/* Bytes that can no longer be read, and seem not to have arrived, end their request. */
	if (status && turn->now_ns >= r->heard_ns + MIN_SILENCE_NS)
		go_back(r);
	share_stop_timing(&r->share);
	set_probe(r, turn);
}

static COLD enum ibv_wc_status give_up(const struct requester *r, const struct qp *qp)
{
	if (r->is_out_of_step)
		return refuse(IBV_WC_RETRY_EXC_ERR,
			      "QP %#x expects PSN %#x, by its rq_psn, and our sq_psn is %#x",
			      qp->attr.dest_qp_num, r->peers_psn & PSN_MASK,
			      r->oldest.psn & PSN_MASK);
	return refuse(IBV_WC_RETRY_EXC_ERR, "QP %#x at %s gave no answer in %u tries%s",
		      qp->attr.dest_qp_num, gid_to_text(&qp->address.dgid).text, r->timeouts,
		      qp_port(qp)->state != IBV_PORT_ACTIVE ? ": our port is down"
		      : qp->session->fabric->debug_flags & DEBUG_FAULTS
			      ? ": faults are being injected"
			      : "");
}

static void expire(struct requester *r, const struct turn *turn)
{
	struct qp *qp = turn->qp;

	if (r->awaits_receive) {
		r->awaits_receive = turn->now_ns < r->rnr_until_ns;
		restart_timers(r, turn);
	} else if (turn->now_ns >= r->timeout_ns) {
		qp_count(qp, COUNT_TIMEOUT);
		go_back_for_loss(r, turn);
		r->is_cautious = true;
		if (r->timeouts++ == qp->attr.retry_cnt)
			sq_end_oldest(qp, give_up(r, qp));
		set_timeout(r, turn);
	} else if (turn->now_ns >= r->probe_ns) {
		probe(r, turn);
	}
}

static void start(struct requester *r, const struct qp *qp)
{
	r->started = true;
	r->oldest = r->next = (struct cursor){ qp->sq.executed, qp->sq.psn, qp->sq.psn };
	r->end_psn = qp->sq.psn;
	r->begun = qp->sq.executed;
	r->share.recovery_psn = qp->sq.psn;
}

static void send_in_turn(struct requester *r, const struct turn *turn)
{
	r->share.resume_ns = NEVER;
	if (r->awaits_receive || r->next.count == turn->qp->sq.posted)
		return;
	share_begin(&r->share, r->has_yielded ? 0 : in_flight(r));
	send_all(r, turn);
	/* No packet in flight asks for an answer: the one that was to has not followed. */
	if (in_flight(r) && r->unasked >= in_flight(r) && is_running(turn->qp))
		ask_for_ack(r, turn);
	if (!in_flight(r) && !r->held_since_ns)
		r->held_since_ns = turn->now_ns;
}

uint64_t requester_transmit(struct requester *r, const struct turn *turn)
{
	struct qp *qp = turn->qp;

	if (is_running(qp)) {
		if (!r->started)
			start(r, qp);
		if (in_flight(r) || r->awaits_receive)
			expire(r, turn);
		send_in_turn(r, turn);
		if (qp->attr.sq_draining && r->oldest.count == r->begun)
			qp_report_drained(qp);
	}
	if (!is_running(qp)) {
		share_leave(&r->share);
		return NEVER;
	}
	share_end(&r->share, r->has_yielded ? 0 : in_flight(r), r->rnr_until_ns);
	return r->awaits_receive
		       ? r->rnr_until_ns
		       : min_u64(r->share.resume_ns,
				 in_flight(r) ? min_u64(r->timeout_ns, r->probe_ns) : NEVER);
}
