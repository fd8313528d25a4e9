#include "diag/injection_point.h"

#include "abi/names.h"
#include "diag/impairments.h"
#include "diag/late_request.h"
#include "diag/synthetic.h"
#include "hca/sq_run.h"
#include "ipc/capture_feed.h"
#include "transport/iwarp/tcp.h"

#include <stdio.h>
#include <stdlib.h>

/* A late request goes at one of the first polls that would find nothing, or after a time. */
#define MOST_POLLS 3
#define LEAST_LATE_NS NS_PER_MS

#define SHOT_CHECK_NS (100 * NS_PER_US)
#define LOCK_TRIES 1000

struct probe *probe_of(struct qp *qp)
{
	if (!qp->probe)
		qp->probe =
			calloc(1, sizeof(*qp->probe) + (qp->sq.mask + 1) * sizeof(struct posting));
	return qp->probe;
}

void gate_reset(struct qp *qp)
{
	ledger_close(&qp->probe->ledger);
	straggler_drop(qp);
	free(qp->probe);
	qp->probe = NULL;
}

void gate_note_post(struct qp *qp, const struct request *request, uint32_t count)
{
	struct probe *probe = probe_of(qp);

	if (!probe)
		return;

	struct posting *posting = &probe->postings[count & qp->sq.mask];
	uint64_t draw =
		injection_draw(wishes.seed, (uint64_t)qp->index << 32 | probe->lateness_draws++);

	*posting = (struct posting){ count, .entry = wishes.checks
							     ? ledger_post_send(qp, request, count)
							     : NULL };
	posting->posted_ns = os_now_ns();
	if (wishes_check(CHECK_LATE)) {
		posting->release_ns = posting->posted_ns + LEAST_LATE_NS + draw % LEAST_LATE_NS;
		posting->release_polls = qp->sq.polls + 1 + (uint32_t)(draw >> 32) % MOST_POLLS;
	}
}

void gate_release(struct qp *qp)
{
	if (!qp->probe || qp->sq.wait != WAIT_TIME)
		return;
	qp->sq.polls += MOST_POLLS;
	sq_run(qp, false);
}

void gate_release_all(void)
{
	table_for_each(struct qp, qp, &qp_table) {
		for (int tries = 0; qp->probe && tries < LOCK_TRIES;
		     tries++, os_sleep_ns(NS_PER_MS)) {
			if (lock_try(&qp->lock, LOCK_QP)) {
				gate_release(qp);
				lock_release(&qp->lock, LOCK_QP);
				break;
			}
		}
	}
}

/* ---- The steps of faults ---- */

static int trigger_acts(struct qp *qp, const struct request *request, struct encounter *encounter)
{
	struct fabric *fabric = session.fabric;

	(void)qp, (void)request;
	for (enum injection_kind kind = INJECT_QP_ERROR; kind < INJECT_CLEAR; kind++) {
		const struct injection_record *act = injection_strikes(fabric, kind, encounter);
		struct control_message message = { CONTROL_TRIGGER };

		if (!act)
			continue;
		message.a = (uint32_t)(act - fabric->injections.records);
		control_set_data(
			&message,
			&encounter->ends[!injection_aims_at(&act->terms.aim, encounter->ends)],
			sizeof(struct party));
		session_call(&message, NULL, NULL);
	}
	return 0;
}

static int await_shots(struct qp *qp, const struct request *request, struct encounter *encounter)
{
	(void)request, (void)encounter;
	if (session.member->shots_served == session.fabric->injections.shot_count)
		return 0;
	qp->sq.due_ns = os_now_ns() + SHOT_CHECK_NS;
	return WAIT_TIME;
}

static int give_status(struct qp *qp, const struct request *request, struct encounter *encounter)
{
	const struct injection_record *fault =
		injection_strikes(session.fabric, INJECT_STATUS, encounter);

	(void)qp, (void)request;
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
	static impairment *const steps[] = { trigger_acts,  await_shots, give_status,
					     impair_delay,  impair_rate, impair_receive,
					     impair_packets };
	enum { LOCAL_STEPS = 3 };
	const struct stream_terms *terms = tcp_link_terms(qp);
	struct candidate *candidate = &qp->probe->candidate;
	uint32_t far_qpn = terms					? terms->peer_qpn
			   : probe_address(qp, request) == &qp->address ? qp->attr.dest_qp_num
									: request->datagram.qpn;
	struct encounter encounter = encounter_of(qp, probe_address(qp, request), far_qpn,
						  operation_of(request), qp->probe->draws);
	uint32_t end = opcodes[request->opcode].is_local ? LOCAL_STEPS : ARRAY_SIZE(steps);
	int result = 0;

	while (candidate->step < end &&
	       !(result = steps[candidate->step](qp, request, &encounter)) &&
	       candidate->step + 1 < ARRAY_SIZE(steps)) {
		candidate->step++;
		candidate->due_ns = candidate->tries = 0;
	}
	qp->probe->draws = encounter_draws(&encounter);
	return result;
}

static int admit(struct qp *qp, const struct request *request, struct posting *posting)
{
	int result = 0;

	if (posting && (int32_t)(qp->sq.polls - posting->release_polls) < 0)
		result = probe_wait_until(qp, posting->release_ns);
	if (!result && session.fabric->probes & ~PROBE_TAP)
		result = meet_faults(qp, request);
	if (!result && posting && posting->entry) {
		result = (int)ledger_begin_send(posting->entry);
		posting->entry = NULL;
	}
	return result;
}

int gate_admit(struct qp *qp, struct request *request, uint32_t count)
{
	struct probe *probe = probe_of(qp);

	if (!probe)
		return 0;
	if (!probe->candidate.exists || probe->candidate.count != count)
		probe->candidate = (struct candidate){ count, .exists = true };
	if (probe->candidate.status)
		return refuse((int)probe->candidate.status, "%s", probe->reason);

	int result = admit(qp, request, probe_posting(qp, count));

	if (result > 0) {
		probe->candidate.status = (enum ibv_wc_status)result;
		probe_keep_reason(qp);
	}
	return result;
}

/* Datagrams, frames and packets are shown by their transports. */
static int perform(struct qp *qp, struct request *request, bool will_sleep)
{
	return tap_is_on(session.fabric) && qp->record->dest_qpn &&
			       !opcodes[request->opcode].is_local &&
			       (!qp->wire || fabric_is_iwarp(session.fabric))
		       ? picture_perform(qp, request, will_sleep)
		       : sq_perform(qp, request, will_sleep);
}

int gate_execute(struct qp *qp, struct request *request, bool will_sleep)
{
	int result = gate_admit(qp, request, qp->sq.executed);

	if (result || !qp->probe)
		return result ? result : sq_perform(qp, request, will_sleep);

	struct candidate *candidate = &qp->probe->candidate;

	if (candidate->is_lost || (candidate->is_overtaken && straggler_hold(qp, request)))
		return IBV_WC_SUCCESS;
	candidate->is_overtaken = false;
	if ((result = straggler_finish(qp, will_sleep)))
		return result;
	while (!candidate->is_sent) {
		if ((result = perform(qp, request, will_sleep)))
			return result;
		request->done = 0;
		candidate->is_sent = !candidate->is_repeated;
		candidate->is_repeated = false;
	}
	return straggler_send(qp, will_sleep);
}
