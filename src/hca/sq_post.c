#include "hca/sq_post.h"

int sq_set_datagram(const struct qp *qp, struct request *request, const struct ah *ah, uint32_t qpn,
		    uint32_t qkey)
{
	if (qp->type != IBV_QPT_UD)
		return refuse(-EINVAL, "QP %#x is not UD, and takes no address", qp->qpn);
	if (!ah || ah->pd->handle != qp->record->pd)
		return refuse(-EINVAL, "a datagram needs an address handle of its queue pair's PD");
	request->datagram.address = ah->address;
	request->datagram.qpn = qpn & QPN_MASK;
	request->datagram.qkey = qkey;
	return 0;
}

int sq_set_tso(const struct qp *qp, struct request *request, const void *header,
	       uint16_t header_bytes, uint16_t mss)
{
	if (!header || !header_bytes || header_bytes > qp->sq.max_tso_header || !mss)
		return refuse(-EINVAL,
			      "a TSO request has a header of %u bytes and an MSS of %u, and QP %#x "
			      "has a max_tso_header of %u",
			      header ? header_bytes : 0, mss, qp->qpn, qp->sq.max_tso_header);
	request->datagram.header = header;
	request->datagram.header_bytes = header_bytes;
	request->datagram.mss = mss;
	return 0;
}

NOINLINE void sq_enqueue(struct qp *qp, const struct request *request)
{
	struct request *slot = sq_slot(&qp->sq, 0);

	*slot = *request;
	sq_keep_buffers(slot);
	if (slot->opcode == IBV_WR_TSO)
		sq_keep_header(&qp->sq, slot);
	qp->sq.posted++;
	if (qp->state != IBV_QPS_RTS)
		sq_run(qp, false);
}

int sq_commit(struct qp *qp, uint32_t count)
{
	struct sq *sq = &qp->sq;
	int ret = count ? sq_check_room(qp, 0) : 0;

	if (ret)
		return ret;
	for (uint32_t i = 0; debugging(qp->session) && i < count; i++)
		qp->object.hca->debug->posted(qp, sq_request(sq, sq->posted + i), sq->posted + i);
	sq->posted += count;
	sq->poster = waiter_name();
	if (!sq->wait)
		sq_run(qp, false);
	return 0;
}
