#include "transport/roce/packets.h"

#include "proto/bytes.h"

void packets_emit(const struct turn *turn, struct packet *packet,
		  const struct scatter_list *payload)
{
	struct traffic *traffic = &turn->qp->record->traffic;

	packet->opcode = (uint8_t)((unsigned)roce_service(turn->qp->type) | bth_operation(packet));
	packet->pkey = DEFAULT_PKEY;
	if (unlikely(turn->qp->type == QPT_DCI)) {
		packet->source_qpn = turn->qp->qpn;
		packet->dc =
			turn->dc ? *turn->dc
				 : (struct dc_header){ turn->qp->record->dc_key,
						       .mtu = (uint8_t)turn->qp->attr.path_mtu };
	}
	if (likely(!turn->is_synthetic))
		traffic_count_out(traffic, packet->length);
	turn->sink->emit(turn->sink, packet, payload);
}

static enum bth_operation data_operation(uint32_t opcode, bool starts, bool ends)
{
	const struct opcode_info *info = &opcodes[opcode];
	unsigned first = info->remote_access ? BTH_WRITE_FIRST : BTH_SEND_FIRST;

	if (!ends)
		return first + (starts ? BTH_SEND_FIRST : BTH_SEND_MIDDLE);
	if (info->cell_flags & CELL_INVALIDATE)
		return starts ? BTH_SEND_ONLY_INVALIDATE : BTH_SEND_LAST_INVALIDATE;
	if (info->cell_flags & CELL_IMMEDIATE)
		return first + (starts ? BTH_SEND_ONLY_IMMEDIATE : BTH_SEND_LAST_IMMEDIATE);
	return first + (starts ? BTH_SEND_ONLY : BTH_SEND_LAST);
}

enum ibv_wc_status packets_send_data(const struct turn *turn, struct request *request,
				     const struct burst *burst)
{
	const struct qp *qp = turn->qp;
	bool is_datagram = roce_service(qp->type) == BTH_UD;
	uint32_t mtu = is_datagram ? request->length : packets_mtu(qp);
	struct packet packet = { .dest_qpn = burst->dest_qpn,
				 .may_change = burst->is_repeat,
				 .srqn = request->remote.srqn,
				 .immediate = request->immediate,
				 .dma_length = request->length };
	struct scatter_list list, part;
	struct visit *visit;
	enum ibv_wc_status status =
		request_open(turn->qp->session, request, qp->record->pd, &list, &visit);

	if (status)
		return status;
	if (is_datagram) {
		packet.qkey = request_qkey(request, qp->attr.qkey);
		packet.source_qpn = qp->qpn;
	} else if (opcodes[request->opcode].remote_access) {
		packet.address = request->remote.address;
		packet.rkey = request->remote.rkey;
	}
	for (uint32_t at = burst->position, end = at + burst->count; at < end; at++) {
		uint32_t left = request->length - at * mtu;
		bool ends = left <= mtu;

		packet.opcode = (uint8_t)data_operation(request->opcode, !at, ends);
		packet.psn = burst->first_psn + at;
		packet.length = ends ? left : mtu;
		packet.wants_ack = burst->wants_ack && at + 1 == end;
		packet.solicited = ends && opcodes[request->opcode].takes_receive &&
				   request->flags & IBV_SEND_SOLICITED;
		match_slice(&list, at * mtu, packet.length, &part);
		packets_emit(turn, &packet, &part);
	}
	turn->sink->release(turn->sink);
	visit_end(visit);
	return IBV_WC_SUCCESS;
}

static void describe_masked(const struct request *request, struct packet *packet, uint8_t *masks)
{
	bool is_add = request->opcode == WR_MASKED_FETCH_AND_ADD;

	packet->opcode = is_add ? BTH_MASKED_FETCH_ADD : BTH_MASKED_COMPARE_SWAP;
	packet->swap_add = is_add ? request->remote.compare_add : request->remote.swap;
	packet->compare = is_add ? 0 : request->remote.compare_add;
	packet->length = 2 * request->length;
	bytes_put(&masks, request->length,
		  is_add ? request->remote.compare_add_mask : request->remote.swap_mask);
	bytes_put(&masks, request->length, is_add ? 0 : request->remote.compare_add_mask);
}

bool packets_read_masked(const struct packet *packet, struct inbound_atomic *atomic)
{
	const uint8_t *at = packet->payload;

	if (packet->length != ATOMIC_BYTES && packet->length != 2 * ATOMIC_BYTES)
		return refuse(false, "a masked atomic has masks of neither 4 nor 8 bytes");
	*atomic = (struct inbound_atomic){ bth_operation(packet) == BTH_MASKED_FETCH_ADD
						   ? INBOUND_ADD
						   : INBOUND_SWAP,
					   packet->rkey,
					   packet->address,
					   packet->swap_add,
					   .compare = packet->compare,
					   .is_half = packet->length == ATOMIC_BYTES };
	atomic->value_mask = bytes_take(&at, packet->length / 2);
	atomic->compare_mask = bytes_take(&at, packet->length / 2);
	return true;
}

enum ibv_wc_status packets_send_request(const struct turn *turn, struct request *request,
					const struct burst *burst)
{
	uint32_t mtu = packets_mtu(turn->qp), offset = burst->position * mtu;
	struct packet packet = {
		.opcode = BTH_READ_REQUEST,
		.wants_ack = true,
		.dest_qpn = burst->dest_qpn,
		.psn = burst->first_psn + burst->position,
		.address = request->remote.address + offset,
		.rkey = request->remote.rkey,
		.srqn = request->remote.srqn,
		.dma_length =
			(uint32_t)min_u64(request->length - offset, (uint64_t)burst->count * mtu),
	};
	uint8_t masks[2 * ATOMIC_BYTES];
	struct scatter_list list;
	struct visit *visit;
	enum ibv_wc_status status = request_open_to_send(turn->qp->session, request,
							 turn->qp->record->pd, &list, &visit);

	if (status)
		return status;
	if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		packet.opcode = BTH_FETCH_ADD;
		packet.swap_add = request->remote.compare_add;
	} else if (request->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		packet.opcode = BTH_COMPARE_SWAP;
		packet.swap_add = request->remote.swap;
		packet.compare = request->remote.compare_add;
	} else if (request->opcode == IBV_WR_ATOMIC_WRITE) {
		packet.opcode = BTH_ATOMIC_WRITE;
		packet.length = ATOMIC_BYTES;
	} else if (request_is_masked(request)) {
		describe_masked(request, &packet, masks);
		list = (struct scatter_list){ 1, { { (uintptr_t)masks, packet.length } } };
	}
	packets_emit(turn, &packet, packet.length ? &list : NULL);
	turn->sink->release(turn->sink);
	visit_end(visit);
	return IBV_WC_SUCCESS;
}

uint32_t packets_cell_flags(const struct packet *packet)
{
	unsigned traits = bth_traits(packet);

	return (traits & BTH_IS_WRITE ? CELL_WRITE : 0U) |
	       (traits & BTH_HAS_IMMEDIATE ? CELL_IMMEDIATE : 0U) |
	       (traits & BTH_HAS_IETH ? CELL_INVALIDATE : 0U) |
	       (packet->solicited ? CELL_SOLICITED : 0U);
}

/* NO-REASON: a NAK only carries an error that has been explained. */
static const struct {
	uint8_t syndrome;
	enum ibv_wc_status status;
} naks[] = {
	{ AETH_NAK_INVALID_REQUEST, IBV_WC_REM_INV_REQ_ERR },
	{ AETH_NAK_ACCESS, IBV_WC_REM_ACCESS_ERR },
	{ AETH_NAK_OPERATION, IBV_WC_REM_OP_ERR },
};

uint8_t packets_nak_for(enum ibv_wc_status status)
{
	for (size_t i = 0; i < ARRAY_SIZE(naks); i++)
		if (naks[i].status == status)
			return naks[i].syndrome;
	return 0;
}

enum ibv_wc_status packets_status_of_nak(uint8_t syndrome)
{
	for (size_t i = 0; i < ARRAY_SIZE(naks); i++)
		if (naks[i].syndrome == syndrome)
			return naks[i].status;
	return refuse_as(IBV_WC_BAD_RESP_ERR);
}
