/* The client polls the CQ of its receives for the completion of a send. */
#include "../bugs/pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self first = self_create(IBV_QPT_RC, 4096);
	struct ibv_cq *send_cq = ibv_create_cq(first.pd->context, 8, NULL, NULL, 0);
	struct self self = with_new_qp(first, send_cq, true);

	pair_connect(pair, self.qp);
	if (pair.is_server)
		post_receive(&self, self_slice(&self, 0, 8));
	else
		post_send(&self, self_slice(&self, 0, 8), 0);
	if (!pair.is_server && is_fixed(argc, argv))
		self.cq = send_cq;
	self_await(&self);
	pair_meet(pair);
	ibv_destroy_qp(self.qp);
	ibv_destroy_cq(send_cq);
	return pair_close(pair, &first);
}
