/* The two ends do not agree on the first packet's number. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_create(IBV_QPT_RC, 4096);
	struct ibv_qp_attr attr = self_attributes(self.qp);

	attr.sq_psn = 0x1234;
	attr.rq_psn = is_fixed(argc, argv) ? attr.sq_psn : 0;
	self_connect(self.qp, attr);
	post_write(&self, self_slice(&self, 0, 8), self.memory + 8, self.mr->rkey);
	self_await(&self);
	return self_close(&self);
}
