#include "pci/neighbours.h"

#include "abi/hosts.h"
#include "hca/internal.h"
#include "hca/qp_modify.h"
#include "transport/shm/local.h"

#define LONGEST_QUESTION 128

/* The host's port that stands for an address, or 0. A guest answers for itself. */
static uint16_t find_proxy(const struct fabric *fabric, const struct neighbour_message *question)
{
	union ibv_gid no_address = gid_from_ipv4(0);
	uint16_t first = host_first_port(fabric, 0),
		 owner = fabric_find_port(fabric, &question->target);

	/* These only test or announce the guest's own address. */
	if (gid_is_empty(&question->sender) || gid_equal(&question->sender, &no_address) ||
	    gid_equal(&question->sender, &question->target))
		return 0;
	return owner == first || (!owner && port_faces_network(fabric, first)) ? first : 0;
}

static void note(struct function *function, const uint8_t *bytes, uint32_t length)
{
	struct fabric *fabric = function_session(function)->fabric;
	struct neighbour_message question;
	struct link_address asker = { 0 };
	struct frame frame;
	uint32_t count = function->neighbours.count;
	uint16_t proxy;

	if (count == ARRAY_SIZE(function->neighbours.answers) ||
	    frame_parse(&frame, FRAME_ETHERNET, bytes, length) ||
	    neighbour_decode(FRAME_ETHERNET, &frame, bytes, length, &question) != NEIGHBOUR_FOUND ||
	    !question.asks || !(proxy = find_proxy(fabric, &question)))
		return;

	struct neighbour_message answer = { false, question.target, question.sender };

	memcpy(answer.address.mac, fabric_port(fabric, proxy)->mac, MAC_BYTES);
	memcpy(asker.mac, frame.key.layers[OUTER].src_mac, MAC_BYTES);
	function->neighbours.lengths[count] = neighbour_encode(FRAME_ETHERNET, &answer, &asker,
							       function->neighbours.answers[count]);
	function->neighbours.count++;
}

static int send_frame(struct qp *qp, struct request *request, bool will_sleep)
{
	uint8_t bytes[LONGEST_QUESTION];
	struct scatter_list list;
	struct visit *visit;

	if (request->opcode == IBV_WR_SEND && request->length <= sizeof(bytes) && !qp->sq.wait &&
	    !request_open(qp->session, request, qp->record->pd, &list, &visit)) {
		request_copy_out(&list, bytes);
		visit_end(visit);
		note(function_of(qp->object.context), bytes, request->length);
	}
	return local_raw.execute(qp, request, will_sleep);
}

static int create(struct qp *qp)
{
	return local_raw.create(qp);
}

static void disconnect(struct qp *qp)
{
	local_raw.disconnect(qp);
}

static void prune(struct qp *qp)
{
	local_raw.prune(qp);
}

const struct transport neighbours_transport = { create, disconnect, disconnect, send_frame,
						.prune = prune };

/* The answers come from the host's port, so that the switch learns the right place for its MAC. */
void neighbours_answer(struct function *function)
{
	struct qp **host = &function->neighbours.host;
	uint32_t count = function->neighbours.count;

	function->neighbours.count = 0;
	if (!count ||
	    (!*host &&
	     (internal_qp_create(function->firmware.hca, 0,
				 (struct qp_spec){ IBV_QPT_RAW_PACKET, &local_raw }, host) ||
	      qp_start(*host, 1, IBV_QPS_RTS))))
		return;
	scoped_lock(&(*host)->lock, LOCK_QP);
	for (uint32_t i = 0; i < count; i++) {
		struct ibv_sge frame = { (uintptr_t)function->neighbours.answers[i],
					 function->neighbours.lengths[i] };

		/* One that would have to wait is lost, and the guest asks again. */
		if (local_raw.execute(*host,
				      &(struct request){ 0, &frame, frame.length,
							 .opcode = IBV_WR_SEND, IBV_SEND_INLINE,
							 1 },
				      false) < 0)
			local_raw.disconnect(*host);
	}
}
