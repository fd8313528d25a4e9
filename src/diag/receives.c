#include "diag/receives.h"

#include "abi/injection_match.h"
#include "diag/injection_point.h"
#include "diag/memcheck.h"
#include "diag/read_probe.h"
#include "diag/trace.h"
#include "diag/tracker.h"
#include "hca/qp_state.h"
#include "hca/qpn.h"

static int post_to_qp(void *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return qp_post_recv(qp, wr, bad);
}

static int post_to_srq(void *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return srq_post(srq, wr, bad);
}

static bool has_tracker(struct qp *qp, const struct srq *srq)
{
	if (!debug_settings.checks || object_is_inherited(qp ? &qp->object : &srq->object))
		return false;
	if (!qp)
		return true;
	scoped_lock(&qp->lock, LOCK_QP);
	return !qp->takes_no_receive && qp->state != IBV_QPS_RESET && debug_state_of(qp);
}

int receives_post(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return receives_post_by(qp, srq, wr, bad, qp ? post_to_qp : post_to_srq,
				qp ? (void *)qp : srq);
}

int receives_post_by(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr,
		     struct ibv_recv_wr **bad, receives_poster *post, void *queue)
{
	bool tracks = has_tracker(qp, srq),
	     traces = trace_is_on(&(qp ? &qp->object : &srq->object)->hca->session);

	if (!tracks && !traces)
		return post(queue, wr, bad);
	for (; wr; wr = wr->next) {
		struct ibv_recv_wr alone = { wr->wr_id, NULL, wr->sg_list, wr->num_sge };
		struct entry *entry = tracks ? tracker_post_receive(qp, srq, wr) : NULL;
		int ret = post(queue, &alone, bad);

		if (ret) {
			tracker_withdraw(entry);
			*bad = wr;
			return ret;
		}
		if (traces)
			trace_post_receive(qp, srq, wr);
	}
	return 0;
}

static void meet_faults(struct qp *qp, struct ibv_wc *wc)
{
	scoped_lock(&qp->lock, LOCK_QP);

	struct debug_state *debug_state =
		qp->state == IBV_QPS_RESET || !qp->record->port ? NULL : debug_state_of(qp);

	if (debug_state) {
		struct fault_context fault_context =
			fault_context_of(qp, &qp->address, qp->attr.dest_qp_num, OPERATION_RECEIVE,
					 debug_state->draws);

		fault_context.end_count = 1;

		const struct injection_record *fault =
			injection_strikes(qp->session->fabric, INJECT_STATUS, &fault_context);

		debug_state->draws = fault_context_draws(&fault_context);
		if (fault) {
			wc->status = (enum ibv_wc_status)(fault->terms.value % STATUS_COUNT);
			injection_explain(&fault->terms);
			qp_tell_failure(qp, "receive", wc->wr_id, wc->status);
			injection_explain(&fault->terms);
			qp_fail(qp, QP_ERROR_REPORTED);
		}
	}
}

static void note_each(struct hca *hca, struct ibv_wc *wc, int count)
{
	bool has_faults = hca->session.fabric->debug_flags & DEBUG_FLAG_OF(INJECT_STATUS);

	if (!has_faults && !debug_settings.checks && !trace_is_on(&hca->session))
		return;
	scoped_lock(&hca->intake_lock, LOCK_INTAKE);
	for (; count--; wc++) {
		struct qp *qp = qpn_find_own(hca, wc->qp_num);

		if (qp && debug_settings.checks) {
			/* Protocols on datagrams take one that crosses theirs for its answer. */
			if (qp->type == IBV_QPT_UD && wc->opcode & IBV_WC_RECV)
				injection_point_release(qp);
			tracker_poll(qp, wc);
		}
		if (qp && has_faults && !wc->status && wc->opcode & IBV_WC_RECV)
			meet_faults(qp, wc);
		if (qp && trace_is_on(&hca->session))
			trace_poll(qp, wc);
	}
}

void receives_note_polled(struct hca *hca, struct ibv_wc *wc, int count)
{
	if (count <= 0)
		return;
	memcheck_mute();
	note_each(hca, wc, count);
	read_probe_finish();
	memcheck_unmute();
}
