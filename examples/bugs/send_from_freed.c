/* The buffer has moved as it grew, and the region is still on the old one. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	char *text = strdup("hello");
	struct ibv_mr *mr = ibv_reg_mr(self.pd, text, 6, 0);
	char *longer = realloc(text, 1000);

	must(mr && longer, "making the buffer");
	if (is_fixed(argc, argv)) {
		ibv_dereg_mr(mr);
		mr = ibv_reg_mr(self.pd, longer, 1000, 0);
	}
	post_receive(&self, self_slice(&self, 0, 6));
	post_send(&self, (struct ibv_sge){ (uintptr_t)mr->addr, 6, mr->lkey }, 0);
	self_await(&self);
	self_await(&self);
	ibv_dereg_mr(mr);
	free(longer);
	return self_close(&self);
}
