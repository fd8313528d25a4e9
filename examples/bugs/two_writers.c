/* Two processes write the same bytes, and the second does not wait until the first is done. */
#include "pair.h"

static void set_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	must(!ibv_modify_qp(qp, &(struct ibv_qp_attr){ state }, IBV_QP_STATE), "ibv_modify_qp");
}

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair), loop = with_new_qp(self, self.cq, true);
	struct remote remote = pair_share(pair, self.mr);

	self_connect(loop.qp, self_attributes(loop.qp));
	if (pair.is_server) {
		pair_meet(pair);
		post_write(&loop, self_slice(&self, 1024, 8), self.memory, self.mr->rkey);
		self_await(&loop);
		pair_meet(pair);
	} else {
		/* This stands for an adapter that is busy. */
		set_state(self.qp, is_fixed(argc, argv) ? IBV_QPS_RTS : IBV_QPS_SQD);
		post_write(&self, self_slice(&self, 0, 8), remote.memory, remote.rkey);
		if (is_fixed(argc, argv))
			self_await(&self);
		pair_meet(pair);
		pair_meet(pair);
		set_state(self.qp, IBV_QPS_RTS);
		if (!is_fixed(argc, argv))
			self_await(&self);
	}
	ibv_destroy_qp(loop.qp);
	return pair_close(pair, &self);
}
