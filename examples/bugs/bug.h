/* Each program here has one classic mistake, unless its argument is "fixed". */
#pragma once

#include "../self.h"

static inline bool is_fixed(int argc, char **argv)
{
	return argc > 1 && !strcmp(argv[1], "fixed");
}

static inline void post_write(const struct self *self, struct ibv_sge from, const void *to,
			      uint32_t rkey)
{
	struct ibv_send_wr *bad, wr = { .wr_id = 1,
					.sg_list = &from,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_WRITE,
					.wr.rdma = { (uintptr_t)to, rkey } };

	must(!ibv_post_send(self->qp, &wr, &bad), "ibv_post_send");
}

static inline void post_send(const struct self *self, struct ibv_sge from, unsigned flags)
{
	struct ibv_send_wr *bad, wr = { .wr_id = 2,
					.sg_list = &from,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = flags };

	must(!ibv_post_send(self->qp, &wr, &bad), "ibv_post_send");
}

static inline void post_read(const struct self *self, struct ibv_sge to, const void *from,
			     uint32_t rkey)
{
	struct ibv_send_wr *bad, wr = { .wr_id = 3,
					.sg_list = &to,
					.num_sge = 1,
					.opcode = IBV_WR_RDMA_READ,
					.wr.rdma = { (uintptr_t)from, rkey } };

	must(!ibv_post_send(self->qp, &wr, &bad), "ibv_post_send");
}

static inline void post_receive(const struct self *self, struct ibv_sge to)
{
	struct ibv_recv_wr *bad;

	must(!ibv_post_recv(self->qp, &(struct ibv_recv_wr){ 7, NULL, &to, 1 }, &bad),
	     "ibv_post_recv");
}

/* Gives `self` with another queue pair, in RESET, whose sends complete in `send_cq`. */
static inline struct self with_new_qp(struct self self, struct ibv_cq *send_cq, bool signals_all)
{
	struct ibv_qp_init_attr attr = { .send_cq = send_cq,
					 .recv_cq = self.cq,
					 .cap = { 4, 4, 1, 1 },
					 .qp_type = IBV_QPT_RC,
					 .sq_sig_all = signals_all };

	must((self.qp = ibv_create_qp(self.pd, &attr)), "ibv_create_qp");
	return self;
}

/* The same with a CQ of its own, which has a completion channel. It is connected to itself. */
static inline struct self with_channel(struct self self)
{
	struct ibv_comp_channel *channel = ibv_create_comp_channel(self.pd->context);

	must(channel && (self.cq = ibv_create_cq(self.pd->context, 8, NULL, channel, 0)),
	     "ibv_create_cq");
	self = with_new_qp(self, self.cq, true);
	self_connect(self.qp, self_attributes(self.qp));
	return self;
}

static inline void take_event(const struct self *self)
{
	struct ibv_cq *cq;
	void *context;

	must(!ibv_get_cq_event(self->cq->channel, &cq, &context), "ibv_get_cq_event");
	ibv_ack_cq_events(cq, 1);
}

/* Undoes with_channel(). */
static inline void close_channel(const struct self *self)
{
	struct ibv_comp_channel *channel = self->cq->channel;

	must(!ibv_destroy_qp(self->qp) && !ibv_destroy_cq(self->cq) &&
		     !ibv_destroy_comp_channel(channel),
	     "cleaning up");
}
