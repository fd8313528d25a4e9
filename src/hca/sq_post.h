/*
 * Posting to a send queue. A front end takes the queue pair's lock, checks each request with the
 * functions here, which return 0 or a negative errno, and submits it. sq_end_posting() lets go of
 * the lock. Most are inline, so that a front end's loop has no call of ours on the common path.
 */
#pragma once

#include "hca/sq_run.h"

/* As on hardware, a place is free only once a completion at or after it has been polled. */
static ALWAYS_INLINE bool sq_has_room(const struct sq *sq, uint32_t extra)
{
	return sq->posted + extra - load_acquire(&sq->user.retired) < sq->max_wr;
}

static ALWAYS_INLINE int sq_check_room(const struct qp *qp, uint32_t extra)
{
	const struct sq *sq = &qp->sq;

	if (unlikely(qp->state < IBV_QPS_RTS))
		return refuse(-EINVAL, "QP %#x is in %s, and takes sends from RTS on", qp->qpn,
			      qp_state_name(qp->state));
	if (unlikely(!sq_has_room(sq, extra)))
		return refuse(
			-ENOMEM,
			"the send queue of QP %#x is full, at its max_send_wr of %u; a place is "
			"free only once a signalled request at or after it has been polled",
			qp->qpn, sq->max_wr);
	return 0;
}

static ALWAYS_INLINE int sq_check_opcode(const struct qp *qp, uint32_t opcode)
{
	if (unlikely(opcode >= VERBS_OPCODE_COUNT || !opcodes[opcode].qp_types))
		return refuse(-EINVAL, "opcode %u is not one that the device has", opcode);
	if (unlikely(!request_is_offered(qp->session, opcode, qp->type)))
		return refuse(-EINVAL, "QP %#x is of a type that has no %s", qp->qpn,
			      opcodes[opcode].name);
	return 0;
}

static ALWAYS_INLINE int sq_set_buffers(const struct qp *qp, struct request *request,
					const struct ibv_sge *sges, size_t count)
{
	uint64_t length = 0;

	/* Like mlx5, we ignore the inline flag where no data is sent. */
	if (opcodes[request->opcode].fills_buffers) {
		request->flags &= (uint8_t)~IBV_SEND_INLINE;
		if (unlikely(count > 1) && fabric_link(qp->session->fabric)->reads_into_one_sge)
			return refuse(-EINVAL, "a %s has %zd SGEs, and iWARP allows one",
				      opcodes[request->opcode].name, (ssize_t)count);
	}
	if (unlikely(count > qp->sq.max_sge) &&
	    !(request->flags & IBV_SEND_INLINE && count <= MAX_SGE))
		return refuse(-EINVAL, "a send has %zd SGEs, and QP %#x allows %u", (ssize_t)count,
			      qp->qpn, qp->sq.max_sge);
	for (size_t i = 0; i < count; i++)
		length += sges[i].length;
	if (unlikely(length > MAX_MESSAGE_BYTES))
		length = UINT32_MAX; /* which the transport reports in the completion */
	if (request->flags & IBV_SEND_INLINE && unlikely(length > qp->sq.max_inline))
		return refuse(-EINVAL, "an inline send has %u bytes, and QP %#x allows %u",
			      (uint32_t)length, qp->qpn, qp->sq.max_inline);
	request->sges = sges;
	request->num_sge = (uint8_t)count;
	request->length = (uint32_t)length;
	return 0;
}

int sq_set_datagram(const struct qp *qp, struct request *request, const struct ah *ah, uint32_t qpn,
		    uint32_t qkey);
int sq_set_tso(const struct qp *qp, struct request *request, const void *header,
	       uint16_t header_bytes, uint16_t mss);

/* Copies a request into the queue, for which the caller has made sure of a slot. */
void sq_enqueue(struct qp *qp, const struct request *request);

/* With `execute`, a request ends before the next begins, so a fence has nothing to wait for. */
static ALWAYS_INLINE void sq_submit(struct qp *qp, struct request *request)
{
	struct sq *sq = &qp->sq;

	assert(lock_counts[LOCK_QP] && sq->posted - sq->executed <= sq->mask + 1);
	if (debugging(qp->session))
		qp->object.hca->debug->posted(qp, request, sq->posted);
	if (likely(qp->state == IBV_QPS_RTS && sq->executed == sq->posted && !qp->transport->run)) {
		sq->posted++;
		if (likely(sq_execute(qp, request, false)))
			return;
		sq->posted--;
	}
	sq_enqueue(qp, request);
}

/*
 * Tries a request of one buffer by the transport's `express`. If it returns false, nothing has
 * happened.
 */
static ALWAYS_INLINE bool sq_try_express(struct qp *qp, uint64_t wr_id, struct request_head head,
					 const struct ibv_sge *buffer, struct remote_address remote)
{
	struct sq *sq = &qp->sq;

	if (unlikely(qp->state != IBV_QPS_RTS || sq->executed != sq->posted ||
		     !sq_has_room(sq, 0) || !qp->transport->express || debugging(qp->session)))
		return false;

	uint32_t length = buffer->length;

	if (unlikely(head.flags & IBV_SEND_INLINE && length > sq->max_inline) ||
	    unlikely(!qp->transport->express(qp, head, buffer, remote)))
		return false;
	sq->posted++;
	sq_finish(qp, wr_id, head.opcode, head.flags, length, IBV_WC_SUCCESS);
	return true;
}

/*
 * Posts the requests that have been built in the next slots. Fails if the queue pair was reset
 * meanwhile.
 */
int sq_commit(struct qp *qp, uint32_t count);

static ALWAYS_INLINE void sq_end_posting(struct qp *qp)
{
	qp->sq.poster = waiter_name();
	if (unlikely(qp->transport->run))
		sq_run(qp, false);
	lock_release(&qp->lock, LOCK_QP);
}
