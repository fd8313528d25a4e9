#include "transport/roce/roce.h"

void roce_init(struct roce *roce, struct qp *qp, struct window *window)
{
	*roce = (struct roce){ 0 };
	share_init(&roce->requester.share, window, qp);
	responder_init(&roce->responder, qp);
}

void roce_fini(struct roce *roce)
{
	share_leave(&roce->requester.share);
	responder_fini(&roce->responder);
}

void roce_receive(struct roce *roce, const struct turn *turn, const struct packet *packet)
{
	struct qp *qp = turn->qp;

	counter_add(&qp->record->traffic.in_bytes, packet->length);
	counter_add(&qp->record->traffic.in_packets, 1);
	if (bth_traits(packet) & BTH_IS_RESPONSE)
		requester_receive(&roce->requester, turn, packet);
	else if (qp->type == IBV_QPT_XRC_SEND)
		qp_count(qp, COUNT_NO_QP);
	else
		responder_receive(&roce->responder, turn, packet);
}

uint64_t roce_transmit(struct roce *roce, const struct turn *turn, enum roce_occasion occasion)
{
	if (!qp_is_reliable(turn->qp))
		return NEVER;

	/* The acknowledgement comes last, where a shorter packet can end a segmented batch. */
	uint64_t deadline_ns = requester_transmit(&roce->requester, turn);

	if (occasion == ROCE_POSTED)
		responder_note_post(&roce->responder, turn->now_ns);
	return min_u64(deadline_ns,
		       responder_transmit(&roce->responder, turn, occasion == ROCE_POLLED));
}

enum ibv_wc_status roce_send_unreliable(const struct turn *turn, struct request *request,
					uint32_t qpn)
{
	struct qp *qp = turn->qp;
	struct burst burst = { .first_psn = qp->sq.psn, .dest_qpn = qpn };
	uint32_t total = qp->type == IBV_QPT_UD ? 1 : packets_for(qp, request->length);

	for (; burst.position < total; burst.position += burst.count) {
		burst.count = (uint32_t)min_u64(total - burst.position, MAX_BURST);

		enum ibv_wc_status status = packets_send_data(turn, request, &burst);

		if (status)
			return status;
	}
	qp->sq.psn += total;
	return IBV_WC_SUCCESS;
}

void roce_receive_datagram(struct qp *qp, const struct packet *packet,
			   const struct address *address)
{
	inbound_datagram(qp, &(struct datagram){ address, packet->source_qpn, packet->qkey,
						 packets_cell_flags(packet), packet->immediate,
						 packet->length, packet->payload });
}
