/* The mask of a transition leaves out an attribute that the transition needs. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_create(IBV_QPT_RC, 4096);
	struct ibv_qp_attr attr = { IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL_ACCESS };
	int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;

	if (is_fixed(argc, argv))
		mask |= IBV_QP_PKEY_INDEX;
	must(!ibv_modify_qp(self.qp, &attr, mask), "ibv_modify_qp");
	return self_close(&self);
}
