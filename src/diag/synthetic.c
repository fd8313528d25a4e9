#include "diag/synthetic.h"

#include "hca/sq_run.h"
#include "ipc/capture_feed.h"
#include "transport/roce/packets.h"

struct sketch {
	struct turn turn;
	struct packet_sink sink;
	struct capture_record record;
	uint16_t pkey;
};

static void emit(struct packet_sink *sink, const struct packet *packet,
		 const struct scatter_list *payload)
{
	struct sketch *sketch = container_of(sink, struct sketch, sink);
	struct iovec pieces[MAX_SGE];

	sketch->record.packet = *packet;
	sketch->record.packet.pkey = sketch->pkey;
	capture_send_from(sketch->turn.qp->session, &sketch->record, pieces,
			  match_iovecs(payload, pieces));
}

static void release(UNUSED struct packet_sink *sink)
{
}

static void begin(struct sketch *sketch, struct qp *qp, const struct address *address)
{
	*sketch = (struct sketch){ { qp, &sketch->sink, .is_synthetic = true },
				   { emit, release },
				   { CAPTURE_PACKET, { *address } },
				   DEFAULT_PKEY };
	if (qp->session->subnet) {
		uint32_t port = fabric_subnet_port(qp->session->fabric, qp->record->port);

		sketch->record.slid =
			(uint16_t)subnet_lid(qp->session->subnet, port, address->path_bits);
		sketch->pkey = subnet_pkey(qp->session->subnet, port, qp->attr.pkey_index);
	}
}

static void begin_answer(struct sketch *sketch, struct qp *qp)
{
	struct address *address = &sketch->record.tuple.address;

	begin(sketch, qp, &qp->address);
	address->sgid = qp->address.dgid;
	address->dgid = qp->address.sgid;
	address->dlid = sketch->record.slid;
	sketch->record.slid = qp->address.dlid;
}

void synthesize_datagram(struct qp *qp, struct request *request)
{
	struct sketch sketch;

	begin(&sketch, qp, &request->datagram.address);
	packets_send_data(&sketch.turn, request,
			  &(struct burst){ qp->sq.psn, request->datagram.qpn, .count = 1 });
}

static void show_request(struct qp *qp, struct request *request, uint32_t psn)
{
	uint32_t total = packets_for(qp, request->length);
	struct burst burst = { psn, qp->attr.dest_qp_num, .count = total };
	struct sketch sketch;

	begin(&sketch, qp, &qp->address);
	if (request_awaits_reply(request)) {
		packets_send_request(&sketch.turn, request, &burst);
		return;
	}
	for (; burst.position < total; burst.position += burst.count) {
		burst.count = (uint32_t)min_u64(total - burst.position, MAX_BURST);
		burst.wants_ack = qp_is_reliable(qp) && burst.position + burst.count == total;
		if (packets_send_data(&sketch.turn, request, &burst))
			return;
	}
}

/* The response is in the request's buffers by now. */
static void show_response(const struct turn *turn, struct request *request, struct packet packet)
{
	uint32_t length = request->opcode == IBV_WR_RDMA_READ ? request->length : 0, at = 0;
	struct scatter_list list, part;
	struct visit *visit;

	do {
		if (request_open(turn->qp->session, request, turn->qp->record->pd, &list, &visit))
			return;
		packet.length = (uint32_t)min_u64(length - at, packets_mtu(turn->qp));
		packet.opcode =
			(uint8_t)packets_response_operation(!at, at + packet.length == length);
		if (opcodes[request->opcode].remote_access == IBV_ACCESS_REMOTE_ATOMIC) {
			packet.opcode = BTH_ATOMIC_ACKNOWLEDGE;
			request_copy_out(&list, (uint8_t *)&packet.original);
		}
		match_slice(&list, at, packet.length, &part);
		packets_emit(turn, &packet, &part);
		visit_end(visit);
		packet.psn++;
	} while ((at += packet.length) < length);
}

static void show_answer(struct qp *qp, struct request *request, uint32_t psn, int result)
{
	struct packet packet = { BTH_ACKNOWLEDGE, .dest_qpn = qp->qpn, .psn = psn,
				 .msn = qp->debug_state->msns[0] += !result };
	struct sketch sketch;

	packet.syndrome = !result		   ? AETH_ACK_NO_CREDIT_COUNT
			  : result == WAIT_RECEIVE ? AETH_RNR_NAK | qp->sq.rnr_timer
						   : packets_nak_for((enum ibv_wc_status)result);
	begin_answer(&sketch, qp);
	if (!result && request_awaits_reply(request)) {
		show_response(&sketch.turn, request, packet);
	} else if (packet.syndrome) {
		packet.psn += result ? 0 : packets_for(qp, request->length) - 1;
		packets_emit(&sketch.turn, &packet, NULL);
	}
}

/* A request is shown before its receiver can answer it, and once more after it has met RNR NAKs. */
int synthesize_perform(struct qp *qp, struct request *request, bool will_sleep)
{
	struct candidate *candidate = &qp->debug_state->candidate;
	bool is_iwarp = fabric_link(qp->session->fabric)->has_streams;
	uint32_t psn = qp->sq.psn;

	if (!candidate->is_shown && is_iwarp)
		synthesize_iwarp_request(qp, request);
	else if (!candidate->is_shown)
		show_request(qp, request, psn);
	candidate->is_shown = true;

	int result = sq_perform(qp, request, will_sleep);

	if (is_iwarp && !result)
		synthesize_iwarp_response(qp, request);
	if (is_iwarp || !qp_is_reliable(qp) ||
	    (result < 0 && (result != WAIT_RECEIVE || candidate->met_rnr)))
		return result;
	if (candidate->met_rnr)
		show_request(qp, request, psn);
	candidate->met_rnr = true;
	show_answer(qp, request, psn, result);
	return result;
}
