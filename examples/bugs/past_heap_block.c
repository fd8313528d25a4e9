/* The region has the size of an array of 16 numbers, and the block under it has 16 bytes. */
#include "pair.h"

#define COUNT 16

int main(int argc, char **argv)
{
	struct pair pair = pair_fork();
	struct self self = pair_open(pair);
	char *numbers = malloc(is_fixed(argc, argv) ? COUNT * sizeof(uint32_t) : COUNT);
	struct ibv_mr *mr = ibv_reg_mr(self.pd, numbers, COUNT * sizeof(uint32_t), ALL_ACCESS);
	struct remote remote = pair_share(pair, mr);

	if (!pair.is_server) {
		post_write(&self, self_slice(&self, 0, 5 * sizeof(uint32_t)), remote.memory,
			   remote.rkey);
		self_await(&self);
	}
	pair_meet(pair);
	ibv_dereg_mr(mr);
	free(numbers);
	return pair_close(pair, &self);
}
