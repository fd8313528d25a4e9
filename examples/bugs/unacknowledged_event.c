/* An event is never acknowledged, so destroying its queue pair waits for ever. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	struct ibv_qp_attr drain = { IBV_QPS_SQD, .en_sqd_async_notify = 1 };
	struct ibv_async_event event;

	must(!ibv_modify_qp(self.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY),
	     "ibv_modify_qp");
	must(!ibv_get_async_event(self.pd->context, &event), "ibv_get_async_event");
	if (is_fixed(argc, argv))
		ibv_ack_async_event(&event);
	return self_close(&self);
}
