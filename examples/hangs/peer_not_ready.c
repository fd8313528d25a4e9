/* The server never takes its queue pair beyond INIT, and the client has no timeout. */
#include "../bugs/pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = self_create(IBV_QPT_RC, 4096);
	struct ibv_qp_attr attr = pair_attributes(pair, self.qp);

	attr.timeout = 0;
	attr.qp_state = IBV_QPS_INIT;
	if (!pair.is_server || is_fixed(argc, argv))
		self_connect(self.qp, attr);
	else
		must(!ibv_modify_qp(self.qp, &attr,
				    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					    IBV_QP_ACCESS_FLAGS),
		     "ibv_modify_qp");
	if (pair.is_server)
		post_receive(&self, self_slice(&self, 0, 8));
	pair_meet(pair);
	if (!pair.is_server)
		post_send(&self, self_slice(&self, 0, 8), 0);
	self_await(&self);
	return pair_close(pair, &self);
}
