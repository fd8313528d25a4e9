#include "diag/receives.h"

#include "abi/names.h"
#include "diag/debug_state.h"
#include "hca/qpn.h"
#include "ipc/debug_settings.h"

static int post(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return qp ? qp_post_recv(qp, wr, bad) : srq_post(srq, wr, bad);
}

static bool has_ledger(struct qp *qp, const struct srq *srq)
{
	if (!wishes.checks || object_is_inherited(qp ? &qp->object : &srq->object))
		return false;
	if (!qp)
		return true;
	lock_acquire(&qp->lock, LOCK_QP);

	bool has_probe = !qp->takes_no_receive && qp->state != IBV_QPS_RESET && probe_of(qp);

	lock_release(&qp->lock, LOCK_QP);
	return has_probe;
}

int receives_post(struct qp *qp, struct srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	if (!has_ledger(qp, srq))
		return post(qp, srq, wr, bad);
	for (; wr; wr = wr->next) {
		struct ibv_recv_wr alone = { wr->wr_id, NULL, wr->sg_list, wr->num_sge };
		struct entry *entry = ledger_post_receive(qp, srq, wr);
		int ret = post(qp, srq, &alone, bad);

		if (ret) {
			ledger_withdraw(entry);
			*bad = wr;
			return ret;
		}
	}
	return 0;
}

static void meet_faults(struct qp *qp, struct ibv_wc *wc)
{
	lock_acquire(&qp->lock, LOCK_QP);

	struct probe *probe = qp->state == IBV_QPS_RESET || !qp->record->port ? NULL : probe_of(qp);

	if (probe) {
		struct encounter encounter = encounter_of(qp, &qp->address, qp->attr.dest_qp_num,
							  OPERATION_RECEIVE, probe->draws);

		encounter.end_count = 1;

		const struct injection_record *fault =
			injection_strikes(session.fabric, INJECT_STATUS, &encounter);

		probe->draws = encounter_draws(&encounter);
		if (fault) {
			wc->status = (enum ibv_wc_status)(fault->terms.value % STATUS_COUNT);
			injection_explain(&fault->terms);
			cq_tell_failure(qp, "receive", wc->wr_id, wc->status);
			injection_explain(&fault->terms);
			qp_fail(qp, FAULT_REPORTED);
		}
	}
	lock_release(&qp->lock, LOCK_QP);
}

void receives_note_polled(struct ibv_wc *wc, int count)
{
	bool has_faults = count > 0 && session.fabric->probes & PROBE_OF(INJECT_STATUS);

	if (count <= 0 || !(has_faults || wishes.checks))
		return;
	lock_acquire(&qp_intake_lock, LOCK_INTAKE);
	for (; count--; wc++) {
		struct qp *qp = qpn_find_own(wc->qp_num);

		if (qp && wishes.checks)
			ledger_poll(qp, wc);
		if (qp && has_faults && !wc->status && wc->opcode & IBV_WC_RECV)
			meet_faults(qp, wc);
	}
	lock_release(&qp_intake_lock, LOCK_INTAKE);
}
