/* UD traffic beside the connections. A datagram may be lost, but must be whole, and come once. */
#include "worker.h"

#include <string.h>

#define QKEY 0x5717
#define GRH_BYTES 40
#define MAX_BYTES 1024
#define SLOT_BYTES (GRH_BYTES + MAX_BYTES)

static struct ibv_qp *qp;
static struct ibv_ah *outstanding;
static struct region buffers; /* for the receives, and then for the one send */

static uint8_t *buffer_of(uint64_t number)
{
	return buffers.bytes + number * SLOT_BYTES;
}

static void post_receive(uint64_t number)
{
	struct ibv_sge sge = { (uintptr_t)buffer_of(number), SLOT_BYTES, buffers.mr->lkey };
	struct ibv_recv_wr *bad, wr = { WORK_ID(WORK_DATAGRAM_RECEIVE, number), NULL, &sge, 1 };

	MUST(ibv_post_recv(qp, &wr, &bad));
}

void datagram_start(void)
{
	struct ibv_qp_init_attr init = { NULL, worker.cq,	   worker.cq,
					 NULL, { 1, DEPTH, 1, 1 }, IBV_QPT_UD };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qkey = QKEY, .port_num = 1 };
	struct ibv_port_attr port;

	qp = VERB(ibv_create_qp(worker.pd, &init));
	require(qp, "ibv_create_qp: %m");
	buffers = region_create((size_t)(DEPTH + 1) * SLOT_BYTES);
	MUST(ibv_modify_qp(qp, &attr,
			   IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	for (uint64_t number = 0; number < DEPTH; number++)
		post_receive(number);
	MUST(ibv_query_port(worker.context, 1, &port));
	MUST(ibv_query_gid(worker.context, 1, !port.lid, &worker.seat->gid));
	worker.seat->lid = port.lid;
	worker.seat->datagram_qpn = qp->qp_num;
}

/* A datagram is its seed, and then the pattern of that. */
static uint32_t length_of(uint64_t seed)
{
	return (uint32_t)(sizeof(seed) + seed % (MAX_BYTES - sizeof(seed) + 1));
}

void datagram_send(unsigned peer)
{
	const struct seat *seat = &board->seats[peer];
	uint32_t qpn = seat->datagram_qpn;
	uint64_t seed = random_word();

	if (!qp || outstanding || !qpn)
		return;

	struct ibv_ah_attr address = { .grh = { seat->gid, .sgid_index = !seat->lid,
						.hop_limit = 1 },
				       .dlid = seat->lid,
				       .is_global = 1,
				       .port_num = 1 };
	struct ibv_sge sge = { (uintptr_t)buffer_of(DEPTH), length_of(seed), buffers.mr->lkey };

	outstanding = VERB(ibv_create_ah(worker.pd, &address));
	require(outstanding, "ibv_create_ah: %m");
	memcpy(buffer_of(DEPTH), &seed, sizeof(seed));
	pattern_fill(buffer_of(DEPTH) + sizeof(seed), sge.length - sizeof(seed), seed);

	struct ibv_send_wr *bad, wr = {
		WORK_ID(WORK_DATAGRAM, 0),	    NULL, &sge, 1, IBV_WR_SEND, IBV_SEND_SIGNALED,
		.wr.ud = { outstanding, qpn, QKEY }
	};

	MUST(ibv_post_send(qp, &wr, &bad));
}

void datagram_complete(const struct ibv_wc *wc)
{
	static uint64_t last_seed;
	const uint8_t *payload = buffer_of(WORK_NUMBER(wc->wr_id)) + GRH_BYTES;
	uint64_t seed;

	require(!wc->status, "a datagram ends with '%s'", ibv_wc_status_str(wc->status));
	if (wc->wr_id >> WORK_SHIFT == WORK_DATAGRAM) {
		MUST(ibv_destroy_ah(outstanding));
		outstanding = NULL;
		return;
	}
	memcpy(&seed, payload, sizeof(seed));
	require(seed != last_seed && wc->byte_len == GRH_BYTES + length_of(seed),
		"a datagram has come twice, or with the wrong length");
	pattern_require(payload + sizeof(seed), length_of(seed) - sizeof(seed), seed, "a datagram");
	last_seed = seed;
	post_receive(WORK_NUMBER(wc->wr_id));
}

void datagram_stop(void)
{
	MUST(ibv_destroy_qp(qp));
	if (outstanding)
		MUST(ibv_destroy_ah(outstanding));
	region_destroy(&buffers);
}
