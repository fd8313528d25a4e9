/* A CQ is drained after it has been destroyed. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	struct ibv_cq *cq = ibv_create_cq(self.pd->context, 8, NULL, NULL, 0);
	bool drains_first = is_fixed(argc, argv);
	struct ibv_wc wc;

	must(cq, "ibv_create_cq");
	while (drains_first && ibv_poll_cq(cq, 1, &wc) > 0)
		continue;
	ibv_destroy_cq(cq);
	while (!drains_first && ibv_poll_cq(cq, 1, &wc) > 0)
		continue;
	return self_close(&self);
}
