/* A region is deregistered as soon as the write from it has been posted. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	static char message[] = "hello";
	struct ibv_mr *mr = ibv_reg_mr(self.pd, message, sizeof(message), 0);
	bool waits = is_fixed(argc, argv);

	must(mr, "ibv_reg_mr");
	post_write(&self, (struct ibv_sge){ (uintptr_t)message, sizeof(message), mr->lkey },
		   self.memory, self.mr->rkey);
	if (waits)
		self_await(&self);
	ibv_dereg_mr(mr);
	if (!waits)
		self_await(&self);
	return self_close(&self);
}
