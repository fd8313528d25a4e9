/* A CQ has less room than its queue has receives, and overruns only under load. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	struct ibv_cq *cq =
		ibv_create_cq(self.pd->context, is_fixed(argc, argv) ? 512 : 16, NULL, NULL, 0);
	struct ibv_qp_init_attr attr = {
		.send_cq = self.cq, .recv_cq = cq, .cap = { 1, 512, 1, 1 }, .qp_type = IBV_QPT_RC
	};
	struct ibv_qp *qp = ibv_create_qp(self.pd, &attr);

	must(qp, "ibv_create_qp");
	ibv_destroy_qp(qp);
	ibv_destroy_cq(cq);
	return self_close(&self);
}
