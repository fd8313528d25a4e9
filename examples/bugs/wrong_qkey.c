/* A datagram has the wrong Q_Key. Its send succeeds, and nothing arrives. */
#include "bug.h"

#include <unistd.h>

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_UD, 4096);
	struct ibv_qp_attr attr = self_attributes(self.qp);
	struct ibv_ah *ah = ibv_create_ah(self.pd, &attr.ah_attr);
	struct ibv_sge room = self_slice(&self, 0, 4096);
	struct ibv_recv_wr *bad;

	must(ah && !ibv_post_recv(self.qp, &(struct ibv_recv_wr){ 1, NULL, &room, 1 }, &bad),
	     "setting up");
	ibv_wr_start(self.qpx);
	ibv_wr_send(self.qpx);
	ibv_wr_set_ud_addr(self.qpx, ah, self.qp->qp_num, is_fixed(argc, argv) ? QKEY : 0);
	ibv_wr_set_inline_data(self.qpx, "hello", 6);
	self_finish(&self);
	if (is_fixed(argc, argv))
		self_await(&self);
	else
		usleep(100000); /* the mistaken program would wait for ever */
	ibv_destroy_ah(ah);
	return self_close(&self);
}
