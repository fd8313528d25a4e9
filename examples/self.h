/* What the examples share: a queue pair that is connected to itself, and some memory. */
#pragma once

#include <err.h>
#include <softhca/dv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ALL_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)
#define QKEY 0x1234

struct self {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_mr *mr;
	char *memory;
};

static inline void must(bool worked, const char *what)
{
	if (!worked)
		err(EXIT_FAILURE, "%s", what);
}

/* What connects a queue pair to itself. */
static inline struct ibv_qp_attr self_attributes(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .path_mtu = IBV_MTU_4096,
				    .qkey = QKEY,
				    .dest_qp_num = qp->qp_num,
				    .qp_access_flags = ALL_ACCESS,
				    .ah_attr = { .is_global = 1, .port_num = 1 },
				    .max_rd_atomic = 1,
				    .max_dest_rd_atomic = 1,
				    .port_num = 1,
				    .timeout = 14,
				    .retry_cnt = 7 };

	must(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	return attr;
}

static inline void self_connect(struct ibv_qp *qp, struct ibv_qp_attr attr)
{
	bool is_rc = qp->qp_type == IBV_QPT_RC;
	const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT |
				 (is_rc ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY),
		[IBV_QPS_RTR] =
			is_rc * (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
		[IBV_QPS_RTS] =
			IBV_QP_SQ_PSN | is_rc * (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
						 IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		must(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]),
		     "ibv_modify_qp");
}

/* Leaves the queue pair in RESET. */
static inline struct self self_create(enum ibv_qp_type type, size_t bytes)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	struct self self;

	if (!context)
		errx(EXIT_FAILURE, "start this with 'softhca run'");
	ibv_free_device_list(devices);
	must((self.pd = ibv_alloc_pd(context)), "ibv_alloc_pd");
	must((self.cq = ibv_create_cq(context, 16, NULL, NULL, 0)), "ibv_create_cq");
	must((self.memory = calloc(1, bytes)), "calloc");
	must((self.mr = ibv_reg_mr(self.pd, self.memory, bytes, ALL_ACCESS)), "ibv_reg_mr");

	struct ibv_qp_init_attr_ex attr = {
		.send_cq = self.cq,
		.recv_cq = self.cq,
		.cap = { 8, 8, 1, 1 },
		.qp_type = type,
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = self.pd,
		.send_ops_flags = type == IBV_QPT_UD
					  ? IBV_QP_EX_WITH_SEND
					  : IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
						    IBV_QP_EX_WITH_LOCAL_INV
	};

	must((self.qp = ibv_create_qp_ex(context, &attr)), "ibv_create_qp_ex");
	self.qpx = ibv_qp_to_qp_ex(self.qp);
	return self;
}

/* Gives it back, unless its device is of another model, or of another make. */
static inline struct self with_extensions(struct self self)
{
	if (!softhcadv_is_supported(self.pd->context))
		errx(EXIT_FAILURE, "start this with 'softhca run', on the default model");
	return self;
}

static inline struct self self_open(enum ibv_qp_type type, size_t bytes)
{
	struct self self = self_create(type, bytes);

	self_connect(self.qp, self_attributes(self.qp));
	return self;
}

/* Returns EXIT_SUCCESS. */
static inline int self_close(const struct self *self)
{
	struct ibv_context *context = self->pd->context;

	must(!ibv_destroy_qp(self->qp) && !ibv_dereg_mr(self->mr) && !ibv_destroy_cq(self->cq) &&
		     !ibv_dealloc_pd(self->pd) && !ibv_close_device(context),
	     "cleaning up");
	free(self->memory);
	return EXIT_SUCCESS;
}

static inline struct ibv_sge self_slice(const struct self *self, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)self->memory + offset, length, self->mr->lkey };
}

/* Waits for a completion, which must be a success. */
static inline void self_await(const struct self *self)
{
	struct ibv_wc wc;
	int got;

	while (!(got = ibv_poll_cq(self->cq, 1, &wc)))
		continue;
	must(got > 0, "ibv_poll_cq");
	if (wc.status)
		errx(EXIT_FAILURE, "%s", ibv_wc_status_str(wc.status));
}

/* Posts the request that has been built since ibv_wr_start(), and waits for it to succeed. */
static inline void self_finish(const struct self *self)
{
	errno = ibv_wr_complete(self->qpx);
	must(!errno, "ibv_wr_complete");
	self_await(self);
}

/* `verb` is ibv_wr_rdma_read or ibv_wr_rdma_write. It starts at the key's address 0. */
static inline void self_rdma(const struct self *self,
			     void (*verb)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address),
			     uint32_t rkey, struct ibv_sge local)
{
	ibv_wr_start(self->qpx);
	verb(self->qpx, rkey, 0);
	ibv_wr_set_sge_list(self->qpx, 1, &local);
	self_finish(self);
}
