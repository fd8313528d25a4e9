/* A buffer is registered anew, and its peer goes on with the old key. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096);
	uint32_t peers_copy = self.mr->rkey;

	ibv_dereg_mr(self.mr);
	must((self.mr = ibv_reg_mr(self.pd, self.memory, 4096, ALL_ACCESS)), "ibv_reg_mr");
	if (is_fixed(argc, argv))
		peers_copy = self.mr->rkey;
	post_write(&self, self_slice(&self, 0, 8), self.memory + 8, peers_copy);
	self_await(&self);
	return self_close(&self);
}
