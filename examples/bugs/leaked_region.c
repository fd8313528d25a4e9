/* A region is registered for each request, and forgotten. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);

	for (size_t i = 0; i < 3; i++) {
		struct ibv_mr *mr = ibv_reg_mr(self.pd, self.memory + 64 * i, 64, ALL_ACCESS);

		must(mr, "ibv_reg_mr");
		post_write(&self, self_slice(&self, 2048, 64), mr->addr, mr->rkey);
		self_await(&self);
		if (is_fixed(argc, argv))
			ibv_dereg_mr(mr);
	}
	return is_fixed(argc, argv) ? self_close(&self) : EXIT_SUCCESS;
}
