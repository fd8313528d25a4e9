/* Code that was written for InfiniBand addresses a RoCE peer without a GRH. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_create(IBV_QPT_RC, 4096);
	struct ibv_qp_attr attr = self_attributes(self.qp);

	attr.ah_attr.is_global = is_fixed(argc, argv);
	self_connect(self.qp, attr);
	return self_close(&self);
}
