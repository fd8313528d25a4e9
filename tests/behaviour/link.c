#include "cm_link.h"

#include <sched.h>
#include <sys/mman.h>

#define ALL_RC_OPS                                                                        \
	(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE | \
	 IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |                  \
	 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP)

struct ibv_context *open_device(int index)
{
	int count;
	struct ibv_device **devices = ibv_get_device_list(&count);

	assert_true(index < count);

	struct ibv_context *context = ibv_open_device(devices[index]);

	assert_non_null(context);
	ibv_free_device_list(devices);
	return context;
}

union ibv_gid gid_of(struct ibv_context *context)
{
	union ibv_gid gid = { .raw = { [10] = 0xff,
				       0xff,
				       127,
				       0,
				       (uint8_t)ibv_get_device_index(context->device),
				       1 } };

	if (!is_iwarp())
		assert_int_equal(ibv_query_gid(context, 1, GID_INDEX, &gid), 0);
	return gid;
}

struct ibv_qp *link_new_qp(const struct link *link)
{
	const struct shape *shape = &link->shape;
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = link->send_cq,
		.recv_cq = link->recv_cq,
		.srq = link->srq,
		.cap = { shape->depth, shape->depth, 4, 4, 256 },
		.qp_type = shape->type,
		.comp_mask = IBV_QP_INIT_ATTR_PD |
			     (shape->extended ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = link->pd,
		.send_ops_flags = shape->type == IBV_QPT_RC ? ALL_RC_OPS : IBV_QP_EX_WITH_SEND,
	};

	/* A ConnectX's send queue has 32768 blocks of 64 bytes. */
	if (on_mlx5() && shape->depth > 4096) {
		attr.cap = (struct ibv_qp_cap){ shape->depth, shape->depth, 1, 1, 16 };
		attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	}
	if (is_iwarp())
		attr.send_ops_flags &= ~(uint64_t)IBV_QP_EX_WITH_SEND_WITH_IMM;

	struct ibv_qp *qp = ibv_create_qp_ex(link->context, &attr);

	assert_non_null(qp);
	return qp;
}

void link_to_init(struct link *link)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qkey = QKEY,
				    .qp_access_flags = REMOTE_RIGHTS };
	int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		   (link->shape.type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);

	assert_int_equal(ibv_modify_qp(link->qp, &attr, mask), 0);
	link->own.qpn = link->qp->qp_num;
	link->own.psn = 0xfffff0; /* so that it wraps */
}

struct link link_create(struct shape shape)
{
	shape.type = shape.type ? shape.type : IBV_QPT_RC;
	if (shape.type != IBV_QPT_RC)
		needs_infiniband("UC or UD queue pairs");
	shape.bytes = shape.bytes ? shape.bytes : 64 * KIB;
	shape.depth = shape.depth ? shape.depth : 64;
	shape.cqe = shape.cqe ? shape.cqe : 2 * (int)shape.depth;

	struct link link = { .shape = shape, .context = open_device(shape.device) };
	struct ibv_srq_init_attr srq = { .attr = { shape.depth, 4 } };

	link.pd = ibv_alloc_pd(link.context);
	link.channel = shape.channel ? ibv_create_comp_channel(link.context) : NULL;
	link.send_cq = ibv_create_cq(link.context, 2 * (int)shape.depth, NULL, NULL, 0);
	link.recv_cq = ibv_create_cq(link.context, shape.cqe, link.pd, link.channel, 1);
	assert_true(link.pd && link.send_cq && link.recv_cq);
	link.srq = shape.srq ? ibv_create_srq(link.pd, &srq) : NULL;
	link.qp = link_new_qp(&link);
	link.buffer = new_pages(shape.bytes);
	link.mr = register_memory(&link, link.buffer, shape.bytes, ALL_RIGHTS);
	link.own.memory = (struct target){ (uintptr_t)link.buffer, link.mr->rkey };
	link.own.gid = gid_of(link.context);
	link_to_init(&link);
	return link;
}

static uint16_t lid_on(struct ibv_context *context, union ibv_gid gid)
{
	struct ibv_port_attr port;
	union ibv_gid own;

	for (uint8_t number = 1; !ibv_query_port(context, number, &port); number++)
		if (!ibv_query_gid(context, number, 0, &own) && !memcmp(&own, &gid, sizeof(gid)))
			return port.lid;
	return 0;
}

uint16_t lid_of(union ibv_gid gid)
{
	struct ibv_device **devices = on_subnet() ? ibv_get_device_list(NULL) : NULL;
	uint16_t lid = 0;

	for (size_t i = 0; devices && devices[i] && !lid; i++) {
		struct ibv_context *context = ibv_open_device(devices[i]);

		lid = lid_on(context, gid);
		assert_int_equal(ibv_close_device(context), 0);
	}
	if (devices)
		ibv_free_device_list(devices);
	return lid;
}

struct ibv_ah_attr address_of(union ibv_gid gid)
{
	return (struct ibv_ah_attr){
		.dlid = lid_of(gid),
		.grh = { .dgid = gid, .sgid_index = GID_INDEX, .hop_limit = 9 },
		.is_global = 1,
		.port_num = 1
	};
}

static void connect_to_twin(struct link *link)
{
	struct link twin = *link;

	link->twin = twin.qp = link_new_qp(link);
	link_to_init(&twin);
	link->peer = twin.own;
	cm_link_locally(link->qp, twin.qp);
}

void link_connect_to(struct link *link, const struct endpoint *peer)
{
	if (is_iwarp() && peer == &link->own) {
		connect_to_twin(link);
		return;
	}
	needs_infiniband("connection by ibv_modify_qp");

	const struct shape *shape = &link->shape;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = peer->qpn,
				    .rq_psn = peer->psn,
				    .sq_psn = link->own.psn,
				    .ah_attr = address_of(peer->gid),
				    .max_rd_atomic = 16,
				    .max_dest_rd_atomic = 16,
				    .min_rnr_timer = 20, /* 10.24 ms */
				    .timeout = !shape->impatient ? 19
					       : by_packets()	 ? 14
								 : 12,
				    .retry_cnt = shape->impatient ? 2 + by_packets() : 7,
				    .rnr_retry = shape->limits_rnr ? shape->rnr_retry : 7 };
	int rtr = IBV_QP_STATE, rts = IBV_QP_STATE | IBV_QP_SQ_PSN;

	link->peer = *peer;
	if (shape->timeout || shape->never_times_out)
		attr.timeout = shape->timeout;
	if (shape->type != IBV_QPT_UD)
		rtr |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	else if (!link->ah)
		link->ah = ibv_create_ah(link->pd, &attr.ah_attr);
	if (shape->type != IBV_QPT_UC && shape->type != IBV_QPT_UD) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC;
	}
	assert_int_equal(ibv_modify_qp(link->qp, &attr, rtr), 0);
	attr.qp_state = IBV_QPS_RTS;
	if (!shape->stay_in_rtr)
		assert_int_equal(ibv_modify_qp(link->qp, &attr, rts), 0);
}

void link_connect_both(struct link *first, struct link *second)
{
	first->peer = second->own;
	second->peer = first->own;
	if (is_iwarp()) {
		cm_link_locally(first->qp, second->qp);
		return;
	}
	link_connect_to(first, &second->own);
	link_connect_to(second, &first->own);
}

void link_connect_sides(struct side *side, struct link *link)
{
	struct endpoint peer;

	exchange(side, &link->own, &peer, sizeof(peer));
	link->peer = peer;
	if (is_iwarp())
		cm_link_sides(side, link, &peer);
	else
		link_connect_to(link, &peer);
	meet(side);
}

struct link link_up(struct side *side, struct shape shape)
{
	struct link link = link_create(shape);

	link_connect_sides(side, &link);
	return link;
}

void link_reconnect(struct side *side, struct link *link)
{
	meet(side);
	assert_int_equal(move_to(link->qp, IBV_QPS_RESET), 0);
	link_to_init(link);
	link_connect_sides(side, link);
}

struct target share_region(struct side *side, const struct ibv_mr *mr)
{
	uint64_t address = exchange_number(side, mr ? (uintptr_t)mr->addr : 0);

	return (struct target){ address, (uint32_t)exchange_number(side, mr ? mr->rkey : 0) };
}

void link_renew_qp(struct link *link)
{
	link_destroy_qp(link);
	link->qp = link_new_qp(link);
	link_to_init(link);
}

void link_destroy_qp(struct link *link)
{
	assert_int_equal(ibv_destroy_qp(link->qp), 0);
	assert_true(!link->twin || !ibv_destroy_qp(link->twin));
}

void link_destroy(struct link *link)
{
	link_destroy_qp(link);
	assert_true(!link->ah || !ibv_destroy_ah(link->ah));
	assert_true(!link->srq || !ibv_destroy_srq(link->srq));
	assert_int_equal(ibv_destroy_cq(link->send_cq), 0);
	assert_int_equal(ibv_destroy_cq(link->recv_cq), 0);
	assert_true(!link->channel || !ibv_destroy_comp_channel(link->channel));
	assert_int_equal(ibv_dereg_mr(link->mr), 0);
	assert_int_equal(ibv_dealloc_pd(link->pd), 0);
	assert_int_equal(ibv_close_device(link->context), 0);
	munmap(link->buffer, link->shape.bytes);
}

struct ibv_mr *register_memory(const struct link *link, void *memory, size_t bytes, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(link->pd, memory, bytes, (unsigned)access);

	assert_non_null(mr);
	return mr;
}

struct ibv_sge slice(const struct link *link, size_t offset, size_t length)
{
	return (struct ibv_sge){ (uintptr_t)link->buffer + offset, (uint32_t)length,
				 link->mr->lkey };
}

struct target offset_by(struct target target, size_t offset)
{
	return (struct target){ target.address + offset, target.rkey };
}

struct ibv_send_wr request(const struct link *link, enum ibv_wr_opcode opcode, struct ibv_sge *sge,
			   struct target target)
{
	struct ibv_send_wr wr = { .sg_list = sge,
				  .num_sge = sge ? 1 : 0,
				  .opcode = opcode,
				  .send_flags = IBV_SEND_SIGNALED };

	if (link->shape.type == IBV_QPT_UD) {
		wr.wr.ud.ah = link->ah;
		wr.wr.ud.remote_qpn = link->peer.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		wr.wr.atomic.remote_addr = target.address;
		wr.wr.atomic.rkey = target.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = target.address;
		wr.wr.rdma.rkey = target.rkey;
	}
	return wr;
}

void post(const struct link *link, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;

	assert_int_equal(ibv_post_send(link->qp, wr, &bad), 0);
}

enum ibv_wc_status perform(const struct link *link, enum ibv_wr_opcode opcode, struct ibv_sge sge,
			   struct target target)
{
	struct ibv_send_wr wr = request(link, opcode, &sge, target);
	struct ibv_send_wr read = request(link, IBV_WR_RDMA_READ, NULL, target);

	if (by_stream() && opcode <= IBV_WR_SEND)
		wr.next = &read;
	post(link, &wr);

	enum ibv_wc_status status = next_completion(link->send_cq).status;
	enum ibv_wc_status later = wr.next ? next_completion(link->send_cq).status : status;

	return status ? status : later;
}

enum ibv_wc_status send_slice(const struct link *link, size_t offset, size_t length)
{
	return perform(link, IBV_WR_SEND, slice(link, offset, length), link->peer.memory);
}

void check_write_to_self(struct link *link)
{
	link_connect_to(link, &link->own);
	fill(link->buffer, 100, 1);
	assert_int_equal(perform(link, IBV_WR_RDMA_WRITE, slice(link, 0, 100),
				 offset_by(link->own.memory, 100)),
			 IBV_WC_SUCCESS);
	check_filled(link->buffer + 100, 100, 1);
}

void await_delivery(const struct link *link)
{
	if (by_stream())
		assert_int_equal(
			perform(link, IBV_WR_RDMA_READ, slice(link, 0, 0), link->peer.memory),
			IBV_WC_SUCCESS);
}

void post_receive(const struct link *link, uint64_t wr_id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .wr_id = wr_id, .sg_list = &sge, .num_sge = 1 }, *bad;

	assert_int_equal(link->srq ? ibv_post_srq_recv(link->srq, &wr, &bad)
				   : ibv_post_recv(link->twin ? link->twin : link->qp, &wr, &bad),
			 0);
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	struct ibv_wc wc;
	int got;

	while (!(got = ibv_poll_cq(cq, 1, &wc)) && now_ms() < deadline_ms)
		sched_yield();
	assert_int_equal(got, 1);
	return wc;
}

struct ibv_wc expect_completion(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status)
{
	struct ibv_wc wc = next_completion(cq);

	assert_int_equal(wc.status, status);
	assert_int_equal(wc.wr_id, wr_id);
	return wc;
}

void expect_empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_poll_cq(cq, 1, &wc), 0);
}

struct ibv_async_event expect_event(const struct link *link, enum ibv_event_type type)
{
	struct ibv_async_event event;

	assert_true(becomes_readable(link->context->async_fd, PATIENCE_MS));
	assert_int_equal(ibv_get_async_event(link->context, &event), 0);
	assert_int_equal(event.event_type, type);
	ibv_ack_async_event(&event);
	return event;
}

enum ibv_qp_state state_of(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	assert_int_equal(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
	return attr.qp_state;
}

void expect_state_after_peers_error(struct ibv_qp *qp)
{
	for (uint64_t deadline_ms = now_ms() + PATIENCE_MS;
	     is_iwarp() && state_of(qp) != IBV_QPS_ERR && now_ms() < deadline_ms;)
		usleep(100);
	assert_int_equal(state_of(qp), is_iwarp() ? IBV_QPS_ERR : IBV_QPS_RTS);
}

int move_to(struct ibv_qp *qp, enum ibv_qp_state state)
{
	return ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}
