/* Connecting by ibv_modify_qp, and other changes of state. */
#include "sequences.h"

#define TO_INIT (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT)
#define TO_PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RETRIES (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)

/* A queue pair of its own, which no sequence harms. */
static struct ibv_qp *fence;

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	must_be_0(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

void move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	must_be_0(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

/* The timeout is one that even a busy machine does not reach. */
static struct ibv_qp_attr attributes_for(uint32_t peer_qpn)
{
	return (struct ibv_qp_attr){ .path_mtu = plan.mtu,
				     .qkey = QKEY,
				     .rq_psn = peer.psn,
				     .sq_psn = own.psn,
				     .dest_qp_num = peer_qpn,
				     .qp_access_flags = REMOTE_RIGHTS,
				     .ah_attr = adapter.address,
				     .max_rd_atomic = plan.read_depth,
				     .max_dest_rd_atomic = plan.read_depth,
				     .min_rnr_timer = 1,
				     .port_num = adapter.address.port_num,
				     .timeout = 20,
				     .retry_cnt = 7,
				     .rnr_retry = plan.rnr_retry };
}

static int mask_to(enum ibv_qp_state state, enum ibv_qp_type type)
{
	bool is_reliable = type != IBV_QPT_UC && type != IBV_QPT_UD;

	if (state == IBV_QPS_INIT)
		return TO_INIT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTS)
		return IBV_QP_STATE | IBV_QP_SQ_PSN | (is_reliable ? RETRIES : 0);
	if (state != IBV_QPS_RTR || type == IBV_QPT_UD)
		return IBV_QP_STATE;
	return IBV_QP_STATE | TO_PEER |
	       (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
}

static void bring_up(struct ibv_qp *qp, uint32_t peer_qpn, enum ibv_qp_state end)
{
	struct ibv_qp_attr attr = attributes_for(peer_qpn);

	for (attr.qp_state = IBV_QPS_RESET; attr.qp_state <= end; attr.qp_state++)
		must_be_0(ibv_modify_qp(qp, &attr, mask_to(attr.qp_state, qp->qp_type)));
}

void connect_fence(void)
{
	struct ibv_cq *cq = ibv_create_cq(adapter.context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC
	};

	must(cq && (fence = ibv_create_qp(adapter.pd, &attr)));
	plan = (struct plan){ .mtu = IBV_MTU_1024, .read_depth = 1 };
	own.sender_qpn = fence->qp_num;
	meet();
	bring_up(fence, peer.sender_qpn, IBV_QPS_RTS);
	meet();
}

void pass_fence(void)
{
	struct ibv_send_wr *bad,
		wr = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED };
	uint64_t deadline_ms = 0;
	struct ibv_wc wc;

	must_be_0(ibv_post_send(fence, &wr, &bad));
	while (!ibv_poll_cq(fence->send_cq, 1, &wc))
		keep_waiting(&deadline_ms, "the fence's completion");
	require(!wc.status, "the fence ended with %s", ibv_wc_status_str(wc.status));
}

static void create_queue_pairs(void)
{
	struct ibv_qp_init_attr_ex attr = adapter_qp_attributes();
	struct ibv_qp_init_attr_ex target = { .qp_type = IBV_QPT_XRC_RECV,
					      .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					      .xrcd = adapter.xrcd };

	must(adapter.responder = adapter.sender = ibv_create_qp_ex(adapter.context, &attr));
	if (plan.type == IBV_QPT_XRC_SEND)
		must(adapter.responder = ibv_create_qp_ex(adapter.context, &target));
	own.sender_qpn = adapter.sender->qp_num;
	own.responder_qpn = adapter.responder->qp_num;
}

void connect_by_verbs(void)
{
	bool b_stays_in_rtr = one_in(8);

	if (!adapter.sender)
		create_queue_pairs();
	own.psn = (one_in(2) ? -random_below(8) : random_below(1 << 24) + is_a * 999) & 0xffffff;
	meet();
	bring_up(adapter.sender, peer.responder_qpn,
		 b_stays_in_rtr && !is_a ? IBV_QPS_RTR : IBV_QPS_RTS);
	if (adapter.responder != adapter.sender)
		bring_up(adapter.responder, peer.sender_qpn, IBV_QPS_RTR);
}

void shorten_timeout(void)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_SQD, .timeout = 8, .retry_cnt = 1 };
	int mask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT;

	move_to(adapter.sender, IBV_QPS_SQD);
	must_be_0(ibv_modify_qp(adapter.sender, &attr, mask));
	move_to(adapter.sender, IBV_QPS_RTS);
}

void modify_at_random(void)
{
	static const int extras[] = { IBV_QP_ACCESS_FLAGS,	  IBV_QP_ACCESS_FLAGS,
				      IBV_QP_MIN_RNR_TIMER,	  IBV_QP_QKEY,
				      IBV_QP_EN_SQD_ASYNC_NOTIFY, IBV_QP_MAX_DEST_RD_ATOMIC };
	struct ibv_qp *qp = one_in(2) ? adapter.sender : adapter.responder;
	enum ibv_qp_state from = state_of(qp);
	struct ibv_qp_attr attr = attributes_for(0);
	int mask = IBV_QP_STATE;

	/* One side never connects anew by itself: what a wrong PSN draws depends on its value. */
	attr.qp_state =
		one_in(2) ? IBV_QPS_RTS : IBV_QPS_ERR - random_below(IBV_QPS_ERR + !plan.uses_cm);
	if (attr.qp_state == IBV_QPS_SQD && !has("sqd"))
		return;
	if (attr.qp_state == IBV_QPS_INIT || (attr.qp_state == IBV_QPS_RTS && from == IBV_QPS_RTR))
		mask = mask_to(attr.qp_state, qp->qp_type);
	if (!one_in(3))
		mask ^= PICK(extras);
	attr.qp_access_flags &= (unsigned)random_bits_mostly_set();
	attr.qkey += one_in(2);
	attr.en_sqd_async_notify = 1;

	int error = ibv_modify_qp(qp, &attr, mask);

	say("modifies QP type %d from %d to %d with mask %#x and access %#x: %s", qp->qp_type, from,
	    attr.qp_state, mask, attr.qp_access_flags, errno_name(error));
	if (!error && attr.qp_state == IBV_QPS_RESET && !adapter.srq)
		forget_receives();
}
