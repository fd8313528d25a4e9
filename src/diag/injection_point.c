#include "diag/injection_point.h"

#include "abi/injection_match.h"
#include "diag/accesses.h"
#include "diag/entry.h"
#include "diag/impairments.h"
#include "diag/late_request.h"
#include "diag/synthetic.h"
#include "diag/trace.h"
#include "diag/tracker.h"
#include "hca/responder.h"
#include "hca/sq_run.h"
#include "ipc/capture_feed.h"

/* A late request goes at one of the first polls that would find nothing, or after a time. */
#define MOST_POLLS 3
#define LEAST_LATE_NS NS_PER_MS

/* Long enough for the requests of other processes, which poll in their own time, to meet it. */
#define LATE_FOR_OTHERS_NS (10 * NS_PER_MS)
#define ALL_POLLS (1U << 24)

#define ONE_SHOT_CHECK_NS (100 * NS_PER_US)
#define LOCK_TRIES 1000

struct debug_state *debug_state_of(struct qp *qp)
{
	if (!qp->debug_state)
		qp->debug_state = calloc(1, sizeof(*qp->debug_state) +
						    (qp->sq.mask + 1) * sizeof(struct posting));
	return qp->debug_state;
}

void injection_point_reset(struct qp *qp)
{
	if (trace_is_on(qp->session))
		trace_reset(qp);
	if (!qp->debug_state)
		return;
	tracker_close(&qp->debug_state->tracker);
	late_request_drop(qp);
	free(qp->debug_state);
	qp->debug_state = NULL;
}

void injection_point_note_post(struct qp *qp, const struct request *request, uint32_t count)
{
	struct debug_state *debug_state = debug_state_of(qp);

	if (!debug_state)
		return;

	struct posting *posting = &debug_state->postings[count & qp->sq.mask];
	uint64_t draw = injection_draw(debug_settings.seed,
				       (uint64_t)qp->index << 32 | debug_state->lateness_draws++);

	posting->count = count;
	posting->is_noted = true;
	posting->release_ns = 0;
	posting->posted_ns = qp->session->fabric->debug_flags & DEBUG_FAULTS ? os_now_ns() : 0;
	if (trace_is_on(qp->session))
		trace_post_send(qp, request, count);
	if (!debug_settings.checks)
		return;
	posting->tracked = tracker_post_send(qp, request, count, draw);
	if (likely(!posting->tracked.lateness))
		return;

	bool heeds_polls = posting->tracked.lateness == LATE;

	posting->release_ns = os_now_ns() + (heeds_polls ? LEAST_LATE_NS + draw % LEAST_LATE_NS
							 : LATE_FOR_OTHERS_NS);
	posting->release_polls =
		qp->sq.polls + (heeds_polls ? 1 + (uint32_t)(draw >> 16) % MOST_POLLS : ALL_POLLS);
}

void injection_point_note_end(struct qp *qp, enum ibv_wc_status status)
{
	if (trace_is_on(qp->session))
		trace_end_send(qp, status);
}

static void release(struct qp *qp)
{
	if (!qp->debug_state || qp->sq.wait != WAIT_TIME)
		return;
	qp->sq.polls += ALL_POLLS;
	sq_run(qp, false);
}

void injection_point_release(struct qp *qp)
{
	if (!qp->debug_state || object_is_inherited(&qp->object))
		return;
	scoped_lock(&qp->lock, LOCK_QP);
	release(qp);
}

void injection_point_release_all(struct hca *hca)
{
	table_for_each(struct qp, qp, &hca->qps) {
		for (int tries = 0; qp->debug_state && tries < LOCK_TRIES;
		     tries++, os_sleep_ns(NS_PER_MS)) {
			if (lock_try(&qp->lock, LOCK_QP)) {
				release(qp);
				lock_release(&qp->lock, LOCK_QP);
				break;
			}
		}
	}
}

/* ---- The steps of faults ---- */

static int trigger_acts(struct qp *qp, UNUSED const struct request *request,
			struct fault_context *fault_context)
{
	struct fabric *fabric = qp->session->fabric;

	for (enum injection_kind kind = INJECT_QP_ERROR; kind < INJECT_CLEAR; kind++) {
		const struct injection_record *act = injection_strikes(fabric, kind, fault_context);
		struct control_message message = { CONTROL_TRIGGER };

		if (!act)
			continue;
		message.place = (uint32_t)(act - fabric->injections.records);
		control_put(&message, party,
			    fault_context->ends[!injection_aims_at(&act->terms.aim,
								   fault_context->ends)]);
		session_call(qp->session, &message, NULL, NULL);
	}
	return 0;
}

static int await_one_shots(struct qp *qp, UNUSED const struct request *request,
			   UNUSED struct fault_context *fault_context)
{
	if (qp->session->member->one_shots_served == qp->session->fabric->injections.one_shot_count)
		return 0;
	qp->sq.due_ns = os_now_ns() + ONE_SHOT_CHECK_NS;
	return WAIT_TIME;
}

static int give_status(struct qp *qp, UNUSED const struct request *request,
		       struct fault_context *fault_context)
{
	const struct injection_record *fault =
		injection_strikes(qp->session->fabric, INJECT_STATUS, fault_context);

	if (fault)
		injection_explain(&fault->terms);
	return fault ? (int)(fault->terms.value % STATUS_COUNT) : 0;
}

static uint32_t operation_of(const struct request *request)
{
	const struct opcode_info *info = &opcodes[request->opcode];

	if (!info->remote_access)
		return info->is_local ? OPERATION_LOCAL : OPERATION_SEND;
	if (request_awaits_reply(request))
		return request->opcode == IBV_WR_RDMA_READ ? OPERATION_READ : OPERATION_ATOMIC;
	return OPERATION_WRITE;
}

/* The last step is taken at every try, since a link can be cut while a request waits. */
static int meet_faults(struct qp *qp, const struct request *request)
{
	static impairment *const steps[] = { trigger_acts,  await_one_shots, give_status,
					     impair_delay,  impair_rate,     impair_receive,
					     impair_packets };
	enum { LOCAL_STEPS = 3 };
	struct candidate *candidate = &qp->debug_state->candidate;
	uint32_t far_qpn = debug_address(qp, request) == &qp->address ? far_end_qpn(qp)
								      : request->datagram.qpn;
	struct fault_context fault_context =
		fault_context_of(qp, debug_address(qp, request), far_qpn, operation_of(request),
				 qp->debug_state->draws);
	uint32_t end = opcodes[request->opcode].is_local ? LOCAL_STEPS : ARRAY_SIZE(steps);
	int result = 0;

	while (candidate->step < end &&
	       !(result = steps[candidate->step](qp, request, &fault_context)) &&
	       candidate->step + 1 < ARRAY_SIZE(steps)) {
		candidate->step++;
		candidate->due_ns = candidate->tries = 0;
	}
	qp->debug_state->draws = fault_context_draws(&fault_context);
	return result;
}

/* Packets bring no stack, so the keys are tried here first, and their owners learn it from that. */
static void show_accesses(struct qp *qp, const struct request *request, struct stack *posted_at)
{
	const struct opcode_info *info = &opcodes[request->opcode];
	const struct far_end *end = &qp->debug_state->tracker->far_end;
	struct span span;

	accesses_request = posted_at;
	for (uint32_t i = 0; !(request->flags & IBV_SEND_INLINE) && i < request->num_sge; i++)
		key_resolve(&qp->session->arena,
			    request_key_use(qp->record->pd, info->fills_buffers), request->sges[i],
			    &span);
	if (info->remote_access && end->peer)
		key_resolve(end->peer->arena, responder_key_use(end->record, info->remote_access),
			    (struct ibv_sge){ request->remote.address, request->length,
					      request->remote.rkey },
			    &span);
	accesses_request = NULL;
}

static int admit(struct qp *qp, const struct request *request, struct posting *posting)
{
	bool awaits_polls = posting && posting->release_ns &&
			    (int32_t)(qp->sq.polls - posting->release_polls) < 0;
	int result = 0;

	if (awaits_polls)
		result = debug_wait_until(qp, posting->release_ns);
	if (!result && qp->session->fabric->debug_flags & DEBUG_FAULTS)
		result = meet_faults(qp, request);
	if (!result && posting && posting->tracked.entry) {
		result = (int)tracker_begin_send(posting->tracked.entry,
						 awaits_polls && posting->tracked.lateness == LATE);
		posting->tracked.entry = NULL;
		if (qp->transport->run && !result)
			show_accesses(qp, request, posting->tracked.posted_at);
	}
	return result;
}

int injection_point_admit(struct qp *qp, struct request *request, uint32_t count)
{
	struct debug_state *debug_state = debug_state_of(qp);

	if (!debug_state)
		return 0;
	if (!debug_state->candidate.exists || debug_state->candidate.count != count)
		debug_state->candidate = (struct candidate){ count, .exists = true };
	if (debug_state->candidate.status)
		return refuse((int)debug_state->candidate.status, "%s", debug_state->reason);

	int result = admit(qp, request, debug_posting(qp, count));

	if (result > 0) {
		debug_state->candidate.status = (enum ibv_wc_status)result;
		debug_keep_reason(qp);
	}
	return result;
}

/* Datagrams, frames and packets are shown by their transports. */
static int perform(struct qp *qp, struct request *request, bool will_sleep)
{
	return capture_is_on(qp->session->fabric) && qp->record->dest_qpn &&
			       !opcodes[request->opcode].is_local &&
			       (!qp->wire || fabric_link(qp->session->fabric)->has_streams)
		       ? synthesize_perform(qp, request, will_sleep)
		       : sq_perform(qp, request, will_sleep);
}

int injection_point_execute(struct qp *qp, struct request *request, bool will_sleep)
{
	int result = injection_point_admit(qp, request, qp->sq.executed);

	if (result || !qp->debug_state)
		return result ?: sq_perform(qp, request, will_sleep);

	struct candidate *candidate = &qp->debug_state->candidate;
	const struct posting *posting = debug_posting(qp, qp->sq.executed);

	if (candidate->is_lost || (candidate->is_overtaken && late_request_hold(qp, request)))
		return IBV_WC_SUCCESS;
	candidate->is_overtaken = false;
	if ((result = late_request_finish(qp, will_sleep)))
		return result;
	while (!candidate->is_sent) {
		accesses_request = posting ? posting->tracked.posted_at : NULL;
		result = perform(qp, request, will_sleep);
		accesses_request = NULL;
		if (result)
			return result;
		request->done = 0;
		candidate->is_sent = !candidate->is_repeated;
		candidate->is_repeated = false;
	}
	return late_request_send(qp, will_sleep);
}
