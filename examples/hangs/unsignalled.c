/* The client waits for the completion of a send that it has not asked to have one. */
#include "../bugs/pair.h"

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self first = self_create(IBV_QPT_RC, 4096),
		    self = with_new_qp(first, first.cq, false);

	pair_connect(pair, self.qp);
	if (pair.is_server)
		post_receive(&self, self_slice(&self, 0, 8));
	else
		post_send(&self, self_slice(&self, 0, 8),
			  is_fixed(argc, argv) ? IBV_SEND_SIGNALED : 0);
	self_await(&self);
	ibv_destroy_qp(first.qp);
	return pair_close(pair, &self);
}
