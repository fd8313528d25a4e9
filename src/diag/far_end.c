#include "diag/far_end.h"

#include "hca/qpn.h"
#include "transport/iwarp/tcp.h"

uint32_t far_end_qpn(const struct qp *qp)
{
	const struct stream_terms *terms = iwarp_tcp_terms(qp);

	return terms ? terms->peer_qpn : qp->attr.dest_qp_num;
}

/* NO-REASON: its caller words what it finds. */
struct far_end far_end_find(const struct qp *qp)
{
	struct session *session = qp->session;
	struct far_end end = { .qpn = far_end_qpn(qp) };
	uint32_t member_id;

	if ((qp->type != IBV_QPT_RC && qp->type != IBV_QPT_UC) || !end.qpn ||
	    (qp->record->path == QP_PATH_REMOTE && !fabric_is_cluster(session->fabric)))
		return end;

	int ret = qpn_locate(session, end.qpn, &member_id, &end.index)
			  ? peer_get(session, member_id, &end.peer)
			  : -ESRCH;

	if (ret) {
		end.peer = NULL;
		end.has_gone = ret == -ESRCH;
		return end;
	}
	end.record = arena_qp(end.peer->arena, end.index);
	end.has_gone = !peer_is_present(end.peer) || (end.record && end.record->qpn != end.qpn);
	if (end.has_gone || !end.record)
		far_end_put(&end);
	return end;
}

void far_end_put(struct far_end *end)
{
	if (end->peer)
		peer_put(end->peer);
	end->peer = NULL;
}

struct end_text process_text(const struct member *member)
{
	struct end_text name;

	snprintf(name.text, sizeof(name.text), "process %d (%.16s)", member->process.pid,
		 member->process.name);
	return name;
}

struct end_text far_end_text(const struct far_end *end, const struct qp *qp)
{
	struct end_text name;

	if (end->peer)
		snprintf(name.text, sizeof(name.text), "QP %#x of %.48s", end->qpn,
			 process_text(end->peer->member).text);
	else if (end->has_gone)
		snprintf(name.text, sizeof(name.text), "QP %#x", end->qpn);
	else
		snprintf(name.text, sizeof(name.text), "QP %#x at %s", end->qpn,
			 gid_to_text(&qp->address.dgid).text);
	return name;
}
