#include "pci/mads.h"

#include "abi/identity.h"
#include "hca/address.h"
#include "hca/cqe.h"
#include "mlx5/qpc.h"
#include "mlx5/rings.h"
#include "proto/bth.h"
#include "util/message.h"

#include <sys/socket.h>

#define MADS_IN_A_TURN 64

/* One that finds no room is lost, as on a link. */
static int send_mad(struct qp *qp, struct request *request, UNUSED bool will_sleep)
{
	struct guest_mad message = { request->datagram.address, request->datagram.qpn,
				     request_qkey(request, qp->attr.qkey), qp->attr.pkey_index };
	struct scatter_list list;
	struct visit *visit;

	if (request->length > MAD_BYTES)
		return refuse(IBV_WC_LOC_LEN_ERR, "a MAD has %u bytes, not %d", request->length,
			      MAD_BYTES);

	enum ibv_wc_status status =
		request_open(qp->session, request, qp->record->pd, &list, &visit);

	if (status)
		return (int)status;
	request_copy_out(&list, message.mad);
	visit_end(visit);
	message_send(function_of(qp->object.context)->mad_socket, &message, sizeof(message), NULL);
	return IBV_WC_SUCCESS;
}

const struct transport mads_transport = { qp_create_nothing, qp_do_nothing, qp_do_nothing, send_mad,
					  .sends_no_packets = true };

static struct qp *find_special(struct function *function, uint32_t qpn)
{
	table_for_each(struct qp, qp, &function->firmware.hca->qps)
		if (fw_qp_of(qp) && fw_qp_of(qp)->service == (qpn ? SERVICE_QP1 : SERVICE_QP0) &&
		    qp->rq->ring && word_receives(load_relaxed(&qp->record->state_word)))
			return qp;
	return NULL;
}

/* A CQE of QP1 has the P_Key in the place of immediate data. */
static void deliver(struct function *function, const struct guest_mad *message)
{
	struct session *session = function_session(function);
	struct datagram_trailer trailer = { .slid = message->way.dlid,
					    message->way.sl,
					    message->way.path_bits,
					    message->way.lacks_grh };
	struct qp *qp = find_special(function, message->qpn);
	union {
		struct cell cell;
		uint8_t bytes[sizeof(struct cell) + GRH_BYTES + MAD_BYTES + sizeof(trailer)];
	} arrival = { .bytes = { 0 } };
	uint8_t *payload = cell_payload(&arrival.cell);

	if (!qp)
		return;
	arrival.cell.qp_index = qp->index;
	arrival.cell.length =
		GRH_BYTES + MAD_BYTES + (session->subnet ? (uint32_t)sizeof(trailer) : 0);
	arrival.cell.immediate = htobe32(
		identity_pkey(session->subnet, function_port(function), message->pkey_index));
	arrival.cell.source = (uint32_t)CELL_DATAGRAM << CELL_FLAGS_SHIFT | message->qpn;
	if (!message->way.lacks_grh)
		address_write_grh(session, &message->way, MAD_BYTES, false, payload);
	memcpy(mempcpy(payload + GRH_BYTES, message->mad, MAD_BYTES), &trailer, sizeof(trailer));
	scoped_lock(&qp->lock, LOCK_QP);
	cqe_deliver_own(qp, &arrival.cell);
}

void mads_receive(struct function *function)
{
	struct guest_mad message;

	for (int i = 0; i < MADS_IN_A_TURN && recv(function->mad_socket, &message, sizeof(message),
						   MSG_DONTWAIT) == sizeof(message);
	     i++)
		deliver(function, &message);
}
