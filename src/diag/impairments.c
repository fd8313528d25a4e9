#include "diag/impairments.h"

#include "abi/injection_match.h"
#include "hca/qpn.h"
#include "transport/iwarp/tcp.h"
#include "transport/roce/packets.h"
#include "transport/roce/udp.h"

/* A retry comes after this, doubling, as the RoCE engine's probes do. */
#define FIRST_RETRY_NS (100 * NS_PER_US)
#define MOST_DOUBLINGS 11

/* A sender that was woken late may catch up by this much. */
#define RATE_CREDIT_NS NS_PER_MS

#define PACKET_FAULTS                                                   \
	(DEBUG_FLAG_OF(INJECT_DROP) | DEBUG_FLAG_OF(INJECT_DUPLICATE) | \
	 DEBUG_FLAG_OF(INJECT_REORDER) | DEBUG_FLAG_OF(INJECT_CORRUPT))

static uint32_t tries_allowed(const struct qp *qp)
{
	return iwarp_tcp_terms(qp) ? STREAM_TIMEOUTS : qp->attr.retry_cnt + 1U;
}

static uint64_t timeout_of(const struct qp *qp)
{
	const struct stream_terms *terms = iwarp_tcp_terms(qp);

	return qp_is_reliable(qp) ? sq_ack_timeout_ns(terms ? terms->ack_timeout : qp->attr.timeout)
				  : NEVER;
}

static uint64_t give_up_time(const struct qp *qp, uint64_t since_ns)
{
	return timeout_of(qp) == NEVER ? NEVER : since_ns + tries_allowed(qp) * timeout_of(qp);
}

static int give_up(const struct qp *qp)
{
	return refuse(IBV_WC_RETRY_EXC_ERR, "its peer gave no answer in %u tries: %s",
		      tries_allowed(qp), qp->debug_state->reason);
}

static uint32_t packets_of(const struct qp *qp, const struct request *request)
{
	return qp->attr.path_mtu ? packets_for(qp, request->length) : 1;
}

int impair_delay(struct qp *qp, UNUSED const struct request *request,
		 struct fault_context *fault_context)
{
	struct candidate *candidate = &qp->debug_state->candidate;

	if (!candidate->due_ns) {
		const struct injection_record *fault =
			injection_strikes(qp->session->fabric, INJECT_DELAY, fault_context);
		const struct posting *posting = debug_posting(qp, candidate->count);

		if (!fault)
			return 0;

		uint64_t since_ns =
			posting && posting->posted_ns ? posting->posted_ns : os_now_ns();

		candidate->due_ns =
			min_u64(since_ns + fault->terms.value, give_up_time(qp, since_ns));
		candidate->tries = candidate->due_ns < since_ns + fault->terms.value;
		injection_explain(&fault->terms);
		debug_keep_reason(qp);
	}
	return debug_wait_until(qp, candidate->due_ns) ? WAIT_TIME
	       : candidate->tries		       ? give_up(qp)
						       : 0;
}

int impair_rate(struct qp *qp, const struct request *request, struct fault_context *fault_context)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	struct injection_record *fault =
		candidate->due_ns
			? NULL
			: injection_strikes(qp->session->fabric, INJECT_RATE, fault_context);

	if (fault) {
		const struct posting *posting = debug_posting(qp, candidate->count);
		uint64_t amount = fault->terms.counts_packets
					  ? packets_of(qp, request)
					  : 8ULL * min_u64(request->length, MAX_MESSAGE_BYTES);
		uint64_t earliest_ns = max_u64(os_now_ns() - RATE_CREDIT_NS,
					       posting ? posting->posted_ns : 0),
			 busy_ns = fault->busy_until_ns;

		do
			candidate->due_ns = max_u64(busy_ns, earliest_ns) +
					    amount * NS_PER_S / max_u64(fault->terms.value, 1);
		while (!atomic_compare_exchange_weak(&fault->busy_until_ns, &busy_ns,
						     candidate->due_ns));
	}
	return debug_wait_until(qp, candidate->due_ns);
}

static void count_at_far_end(struct session *session, const struct fault_context *fault_context,
			     enum counter counter)
{
	if (fault_context_far_port(fault_context))
		fabric_port(session->fabric, fault_context_far_port(fault_context))
			->counters[counter]++;
}

static int lose_message(const struct qp *qp, const struct request *request)
{
	qp->debug_state->candidate.is_lost = true;
	tell(qp->session, "QP %#x loses the %s %s", qp->qpn, opcodes[request->opcode].name,
	     qp_request_text(request->wr_id, qp->ring).text);
	return 0;
}

/* Another host's is not known, and programs give both ends the same. */
static uint8_t far_rnr_timer(const struct qp *qp, const struct fault_context *fault_context)
{
	uint8_t timer = qp->attr.min_rnr_timer;
	uint32_t member_id, index;
	struct peer *peer;

	if (fault_context_far_port(fault_context) &&
	    qpn_locate(qp->session, qp->attr.dest_qp_num, &member_id, &index) &&
	    !peer_get(qp->session, member_id, &peer)) {
		const struct qp_record *record = arena_qp(peer->arena, index);

		timer = record ? record->min_rnr_timer : timer;
		peer_put(peer);
	}
	return timer;
}

int impair_receive(struct qp *qp, const struct request *request,
		   struct fault_context *fault_context)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	const struct injection_record *fault;

	if (debug_wait_until(qp, candidate->due_ns))
		return WAIT_TIME;
	if (!opcodes[request->opcode].takes_receive ||
	    !(fault = injection_strikes(qp->session->fabric, INJECT_RNR, fault_context)))
		return 0;
	injection_explain(&fault->terms);
	if (!qp_is_reliable(qp))
		return lose_message(qp, request);
	if (iwarp_tcp_terms(qp))
		return refuse(IBV_WC_REM_OP_ERR, "iWARP does not retry for a receive, and %s",
			      explain_reason());
	qp_count(qp, COUNT_RNR_NAK);
	if (qp->attr.rnr_retry != RNR_RETRY_FOREVER && candidate->tries++ == qp->attr.rnr_retry)
		return refuse(IBV_WC_RNR_RETRY_EXC_ERR, "rnr_retry is %u, and %s",
			      qp->attr.rnr_retry, explain_reason());
	qp_count_resent(qp, 1);
	qp->sq.due_ns = candidate->due_ns =
		os_now_ns() + sq_rnr_delay_ns(far_rnr_timer(qp, fault_context));
	return WAIT_TIME;
}

static int lose_packet(struct qp *qp, const struct request *request)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	uint64_t now_ns = os_now_ns();

	if (!qp_is_reliable(qp))
		return lose_message(qp, request);
	if (!candidate->tries)
		candidate->first_try_ns = now_ns;
	debug_keep_reason(qp);
	qp_count_resent(qp, 1);
	candidate->due_ns =
		now_ns + min_u64(timeout_of(qp), tries_allowed(qp) > 1 || timeout_of(qp) == NEVER
							 ? FIRST_RETRY_NS << min_u64(
								   candidate->tries, MOST_DOUBLINGS)
							 : NEVER);
	candidate->tries++;
	qp->sq.due_ns = candidate->due_ns;
	return WAIT_TIME;
}

/* Returns false, with the reason, if the packet is lost. */
static bool pass_packet(struct qp *qp, struct fault_context *fault_context)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	struct fabric *fabric = qp->session->fabric;
	bool is_connected = qp->attr.path_mtu;
	const struct injection_record *fault =
		injection_strikes(fabric, INJECT_DROP, fault_context);

	if (!fault && (fault = injection_strikes(fabric, INJECT_CORRUPT, fault_context)))
		count_at_far_end(qp->session, fault_context, COUNT_BAD_CRC);
	if (!fault && injection_strikes(fabric, INJECT_DUPLICATE, fault_context)) {
		candidate->is_repeated = !is_connected;
		if (is_connected)
			count_at_far_end(qp->session, fault_context, COUNT_DUPLICATE);
	}
	if (!fault && (fault = injection_strikes(fabric, INJECT_REORDER, fault_context))) {
		candidate->is_overtaken = !is_connected;
		if (is_connected)
			count_at_far_end(qp->session, fault_context, COUNT_OUT_OF_SEQUENCE);
		if (qp_is_reliable(qp))
			qp_count_resent(qp, 1);
		if (qp->type != IBV_QPT_UC)
			return true;
	}
	if (fault)
		injection_explain(&fault->terms);
	return !fault;
}

int impair_packets(struct qp *qp, const struct request *request,
		   struct fault_context *fault_context)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	/* With its acknowledgement, or a read's request. */
	uint32_t packets = qp->session->fabric->debug_flags & PACKET_FAULTS
				   ? packets_of(qp, request) + qp_is_reliable(qp)
				   : 0;

	if (candidate->is_lost || roce_udp_carries(qp, debug_address(qp, request)))
		return 0;
	if (debug_wait_until(qp, candidate->due_ns))
		return WAIT_TIME;
	if (candidate->tries >= tries_allowed(qp) &&
	    os_now_ns() >= give_up_time(qp, candidate->first_try_ns)) {
		qp_count(qp, COUNT_TIMEOUT);
		return give_up(qp);
	}
	if (fault_context_is_cut(qp->session, fault_context)) {
		explain("a fault has cut the link");
		return lose_packet(qp, request);
	}
	for (; candidate->packets_through < packets;
	     candidate->packets_through++, candidate->tries = 0)
		if (!pass_packet(qp, fault_context))
			return lose_packet(qp, request);
	candidate->tries = 0;
	return 0;
}
