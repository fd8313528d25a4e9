/* An old value and a new one go by two queue pairs, so either may be the one that stays. */
#include "bug.h"

int main(int argc, char **argv)
{
	struct self self = self_open(IBV_QPT_RC, 4096), other = with_new_qp(self, self.cq, true);
	char *target = self.memory + 2048;

	self_connect(other.qp, self_attributes(other.qp));
	for (int round = 0; round < 8; round++) {
		post_write(&self, self_slice(&self, 0, 8), target, self.mr->rkey);
		post_write(is_fixed(argc, argv) ? &self : &other, self_slice(&self, 8, 8), target,
			   self.mr->rkey);
		self_await(&self);
		self_await(&self);
	}
	ibv_destroy_qp(other.qp);
	return self_close(&self);
}
