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
